# shellcheck shell=bash disable=SC2034
# What the other scripts here share. Source it from the repository's root. Each `use_` installs what is missing.

tools=$PWD/packaging/.tools dist=$PWD/dist
version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
description=$(sed -n 's/^description = "\(.*\)"/\1/p' Cargo.toml)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

# maturin makes wheels. Zig links against an old glibc, and compiles C for other systems.
use_zig() {
  if [ ! -x "$tools/python/bin/maturin" ]; then
    python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet maturin==1.17.1 ziglang==0.17.1 cargo-zigbuild==0.24.1 uv
  fi
  PATH=$tools/python/bin:$PATH
}

# conda-forge's Rust comes with the standard library for macOS, and with its source for other targets.
use_cross_rust() {
  [ -x "$tools/rust/bin/cargo" ] || micromamba create --quiet --yes --prefix "$tools/rust" --channel conda-forge \
    rust=1.96 rust-src=1.96 rust-std-aarch64-apple-darwin=1.96
  PATH=$tools/rust/bin:$PATH
  # Its own linker would look for conda's libraries.
  export CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
}

build_standard_library() {
  use_cross_rust
  export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind,test
}

use_mingw() {
  use_debians x86_64-w64-mingw32-g++ mingw-w64
  use_debians nasm nasm
  # Only this variant has C++'s threads. Its library is linked in, so the binary needs no DLL of mingw's.
  export CXX_x86_64_pc_windows_gnu=x86_64-w64-mingw32-g++-posix CXXSTDLIB_x86_64_pc_windows_gnu=static:-bundle=stdc++
}

# Takes a program, and the package that has it.
use_debians() {
  hash "$1" 2>/dev/null && return
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -qq "$2" >/dev/null
}

new_npm_package() {
  echo '{}' >package.json
  npm pkg set "name=$1" "version=$version" "description=$description" 'license=MIT OR Apache-2.0'
}
