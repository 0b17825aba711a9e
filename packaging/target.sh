#!/usr/bin/env bash
# Builds one target's wheel, archive and npm package into dist/.
set -euo pipefail
cd "$(dirname "$0")/.."
. packaging/tools.sh

target=$1 binary=ctxtax flags=()
case $target in
  # That is the glibc of Debian 10 and RHEL 8. The jq engine calls functions that older ones lack.
  *-linux-gnu) os=linux flags=(--zig --compatibility manylinux_2_28) ;;
  *-apple-darwin) os=darwin ;;
  *-windows-*) os=win32 binary=ctxtax.exe ;;
  *) echo "there are no packages for $target" >&2 && exit 2 ;;
esac
case $target in
  x86_64-*) cpu=x64 ;;
  aarch64-*) cpu=arm64 ;;
  *) echo "there are no packages for $target" >&2 && exit 2 ;;
esac

hash maturin 2>/dev/null || use_zig
[ "$target" != x86_64-pc-windows-gnu ] || use_mingw
[ -d "$(rustc --print target-libdir --target "$target")" ] || build_standard_library
# Setting it at all drops the flags of .cargo/config.toml, which only shorten the build.
RUSTFLAGS=${RUSTFLAGS-} maturin build --profile dist --target "$target" --out dist ${flags[@]+"${flags[@]}"}

folder=$scratch/ctxtax-$version-$target
mkdir "$folder"
cp "$CARGO_TARGET_DIR/$target/dist/$binary" README.md LICENSE-* "$folder"
if [ "$os" = win32 ]; then
  (cd "$scratch" && python3 -m zipfile --create "$dist/${folder##*/}.zip" "${folder##*/}")
else
  tar -czf "dist/${folder##*/}.tar.gz" -C "$scratch" "${folder##*/}"
fi

cd "$folder"
new_npm_package "ctxtax-$os-$cpu"
npm pkg set "os[]=$os" "cpu[]=$cpu"
npm pack --silent --pack-destination "$dist"
