#!/usr/bin/env bash
# Builds each named target's wheel, archive and npm package into dist/, and then the packages that span targets.
# Without a name it builds for x86-64 Linux. `all` is every target that Debian on x86-64 can build.
set -euo pipefail
cd "$(dirname "$0")/.."

targets=("${@:-x86_64-unknown-linux-gnu}")
[ "${targets[0]}" != all ] || targets=(x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu x86_64-pc-windows-gnu)

rm -rf dist
for target in "${targets[@]}"; do
  packaging/target.sh "$target"
done
packaging/assemble.sh
ls -l dist
