#!/usr/bin/env bash
# Installs the four command-line hosts into this folder, and runs each against a mock model API.
# Needs Linux on x86-64, Node.js 22, and what tests/e2e/install.sh installs. Arguments choose hosts.
set -euo pipefail
cd "$(dirname "$0")"

[ -d node_modules ] || npm ci --no-audit --no-fund
[ -d .tools/litellm ] || { python3 -m venv .tools/litellm && .tools/litellm/bin/pip install --quiet 'litellm[proxy]==1.108.22'; }
# A debug build is still counting its servers' tools when a host ends a short conversation and kills it.
if [ -z "${CTXTAX_BIN:-}" ]; then
  cargo build --quiet --release
  CTXTAX_BIN=${CARGO_TARGET_DIR:-$PWD/../../target}/release/ctxtax
fi

# In namespaces of their own, the hosts can reach nothing but the mock, and see a scratch /etc.
etc=$(mktemp -d)
trap 'rm -rf "$etc"' EXIT
cp -a /etc/{passwd,group,hosts,ssl,alternatives} "$etc"
chmod 755 "$etc"
env -i PATH="$PATH" CTXTAX_BIN="$CTXTAX_BIN" ${CTXTAX_CORPUS:+CTXTAX_CORPUS="$CTXTAX_CORPUS"} ${KEEP:+KEEP=1} \
  unshare --map-root-user --net --mount bash -ec '
    mount --bind "$0" /etc
    ip link set lo up
    SCRATCH_ETC=1 node settings.js "$@"
    node run.js "$@"
    node bills.js "$@"
    node levers.js "$@"
    node reports.js "$@"
    node recipes.js "$@"
    node permissions.js "$@"' "$etc" "$@"
