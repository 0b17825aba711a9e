#!/usr/bin/env bash
# Tries a binary where the integration tests cannot run. Off Windows, an .exe runs under Wine.
set -euo pipefail
program=$(cd "$(dirname "$1")" && pwd)/${1##*/}
cd "$(dirname "$0")/.."
. packaging/tools.sh
cd "$scratch"
name=${program##*/} runner=()
cp "$program" .
if [[ $OSTYPE = linux* && $name = *.exe ]]; then
  use_debians wine wine
  runner=(env -i PATH="$PATH" HOME="$PWD" WINEPREFIX="$PWD/wine" WINEDEBUG=-all wine)
  "${runner[@]}" wineboot --init 2>/dev/null
  # Rust gets random numbers from this DLL of Windows 10, which Debian 12's Wine lacks.
  use_mingw
  echo 'char SystemFunction036(void *, unsigned); int ProcessPrng(void *to, unsigned size) { return SystemFunction036(to, size); }' |
    x86_64-w64-mingw32-gcc -x c - -shared -o bcryptprimitives.dll -ladvapi32
fi
export HOME=$PWD USERPROFILE=$PWD APPDATA=$PWD/roaming LOCALAPPDATA=$PWD/local CTXTAX_SYSTEM_ROOT=$PWD CTXTAX_POLICY=off
[ -f "$name.exe" ] && name=$name.exe
ctxtax() { ${runner[@]+"${runner[@]}"} "./$name" "$@"; }

# Takes what is tried, a text that the output must have, and the command.
expect() {
  "${@:3}" >output.txt 2>&1 || true
  if grep -qF -- "$2" output.txt; then echo "ok: $1"; else cat output.txt && echo "FAILED: $1" && exit 1; fi
}

# Takes the parameters of one call, and the proxy's arguments. Its input stays open until the answer has come.
call() {
  : >answers.txt
  # shellcheck disable=SC2094
  {
    echo '{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"smoke","version":"1"}}}'
    echo '{"jsonrpc":"2.0","method":"notifications/initialized"}'
    echo "{\"jsonrpc\":\"2.0\",\"id\":\"call\",\"method\":\"tools/call\",\"params\":$1}"
    for _ in $(seq 300); do if grep -q '"id":"call"' answers.txt; then break; else sleep 0.1; fi; done
  } | ctxtax proxy "${@:2}" | cat >answers.txt
  cat answers.txt
}

order='"name":"get_order","arguments":{"id":"order-1040"}' server=(-- "./$name" demo-server orders)
expect demo 56/96 ctxtax demo
expect 'a scripted host' enter.sh ctxtax demo --practice practice
expect import '"new_turns": 21' ctxtax import practice --json --ledger logs.sqlite
expect 'a proxied call' customer_id call "{$order}" --ledger calls.sqlite "${server[@]}"
expect 'its report' '"turns": 2' ctxtax report --json --ledger calls.sqlite
expect wrap 'restart the host' ctxtax wrap practice/.claude.json --yes
expect unwrap 'restart the host' ctxtax unwrap practice/.claude.json --yes
printf 'mode = "deferred"\nfilter = true\nsandbox = { memory = "64MiB", time = "20s" }\nservers.orders = { command = "./%s", args = ["demo-server", "orders"] }\n' "$name" >limits.toml
expect "jq's memory limit" 'Stopped at the memory limit' call "{\"name\":\"call_tool\",\"arguments\":{$order,\"jq\":\"[range(1e9)] | length\"}}" --config limits.toml

if [[ $name = *.exe ]]; then
  # Like npx.cmd, this script is not the server, and it leaves a process behind.
  cp "$name" stray.exe
  printf '@start /b stray.exe dashboard --listen 0 <nul >nul 2>stray.txt\r\n@ping -n 4 127.0.0.1 >nul\r\n@%s demo-server orders\r\n' "$name" >server.cmd
  expect 'a server that is a .cmd script' customer_id call "{$order}" -- ./server
  expect 'the process that it starts' http://127.0.0.1 cat stray.txt
  kill_stray() { ${runner[@]+"${runner[@]}"} taskkill -f -im stray.exe || echo "status $?"; }
  expect 'the end of that process' 'status 128' kill_stray
fi
