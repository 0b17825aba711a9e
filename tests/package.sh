#!/usr/bin/env bash
# Installs the packaged crate, and runs its demo away from the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

rm -f "$CARGO_TARGET_DIR"/package/ctxtax-*.crate
cargo package --quiet --locked --no-verify --allow-dirty
tar -xzf "$CARGO_TARGET_DIR"/package/ctxtax-*.crate -C "$scratch"
cargo install --quiet --locked --debug --path "$scratch"/ctxtax-* --root "$scratch"
rm -r "$scratch"/ctxtax-*

cd "$scratch"
env -i HOME="$scratch" bin/ctxtax demo >demo.txt
grep '56/96' demo.txt
