#!/usr/bin/env bash
# Times `ctxtax audit` beside ccusage's native binary, on real logs and on 2 GB of copies of samples.
# Needs Linux on x86-64, Python, npm, GNU time, 2.5 GB of disk, and CTXTAX_CORPUS.
set -euo pipefail
cd "$(dirname "$0")/.."
corpus=${CTXTAX_CORPUS:?name the folder that holds real-logs and host-logs}
target=${CARGO_TARGET_DIR:-$PWD/target}

[ -n "${CTXTAX_BIN:-}" ] || cargo build --release --quiet
ctxtax=${CTXTAX_BIN:-$target/release/ctxtax}
npm install --prefix "$target/peers" --silent --ignore-scripts --no-audit --no-fund ccusage@20.0.24
ccusage=$target/peers/node_modules/@ccusage/ccusage-linux-x64/bin/ccusage
chmod +x "$ccusage"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
home=$work/home

# Runs a command with the scratch home, and notes its seconds and peak KiB under a name.
timed() {
  /usr/bin/time --append --output "$work/$1.times" --format '%e %M' env -i HOME="$home" CTXTAX_SYSTEM_ROOT="$home" "${@:2}" >/dev/null 2>"$work/stderr" \
    || { cat "$work/stderr" >&2; exit 1; }
}
median() { sort -n "$work/$1.times" | awk '{ all[NR] = $1 } END { print all[int((NR + 1) / 2)] }'; }
peak() { sort -n -k2 "$work/$1.times" | awk 'END { print int($2 / 1024) }'; }

# The programs take turns, because the machine's speed varies.
compare() {
  local title=$1 runs=$2
  rm -f "$work"/*.times
  for _ in $(seq "$runs"); do
    timed ccusage "$ccusage" daily --json --offline
    rm -rf "$home/.local/share/ctxtax"
    timed first "$ctxtax" audit --since 2025-01-01
    timed again "$ctxtax" audit --since 2025-01-01
  done
  echo "| $title | $(median ccusage) s | $(median first) s | $(median again) s | $(peak first) MiB |"
}

echo '| Logs | ccusage | First audit | Second | Peak memory |'
echo '|---|--:|--:|--:|--:|'
mkdir "$home"
for set in "$corpus"/real-logs/*.tar.gz; do
  tar -xzf "$set" --strip-components 1 --directory "$home"
done
compare "Real logs, $(du -sm "$home" | cut -f1) MB" 5

# The script's dates must stay within a year.
rm -rf "$home"
sed "s/200e6/2e9/; s|n // 336|& % 12|" "$corpus/host-logs/replicate.py" | python3 - "$corpus/host-logs/claude-code" "$home" .claude >/dev/null
compare "Copies of Claude Code's samples, 2 GB" 1
