#!/usr/bin/env bash
# Type-checks and lints for macOS and Windows, on Debian. Name one of `macos` and `windows` to check only that.
set -euo pipefail
cd "$(dirname "$0")/.."
. packaging/tools.sh

# The benchmarks are for Linux alone.
lint=(clippy --locked --release --bins --tests --examples)
macos() (
  use_zig
  use_cross_rust
  cargo-zigbuild "${lint[@]}" --target aarch64-apple-darwin -- -D warnings
)

# The C in our dependencies needs Windows' headers, and mingw-w64 has those.
windows() (
  use_mingw
  build_standard_library
  cargo "${lint[@]}" --target x86_64-pc-windows-gnu -- -D warnings
)

[ "${1:-macos}" != macos ] || macos
[ "${1:-windows}" != windows ] || windows
