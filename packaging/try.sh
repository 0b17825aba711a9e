#!/usr/bin/env bash
# Installs each x86-64 Linux package from dist/ as a user would: in a new home, with no Rust on the path, and offline.
set -euo pipefail
cd "$(dirname "$0")/.."
. packaging/tools.sh
use_zig
(cd dist && sha256sum --quiet --check SHA256SUMS)

mkdir "$scratch/bin"
for program in uvx node npm npx sh env tar gzip; do
  ln -s "$(command -v $program)" "$scratch/bin"
done
ln -s "$(python3 -c 'import sys; print(sys._base_executable)')" "$scratch/bin/python3"
wheel=$(ls "$dist"/*manylinux*x86_64*.whl) archive=$dist/ctxtax-$version-x86_64-unknown-linux-gnu.tar.gz

as_user() { env -i PATH="$scratch/bin" HOME="$PWD" CTXTAX_SYSTEM_ROOT="$PWD" npm_config_update_notifier=false "$@"; }
from_wheel() { as_user uvx --quiet --offline --from "$wheel" ctxtax "$@"; }
from_npm() {
  [ -d npm ] || as_user npm install --silent --offline --global --prefix npm "$dist/ctxtax-$version.tgz"
  as_user npm/bin/ctxtax "$@"
}
# Given a file, npx unpacks it again for every command.
from_npx() { as_user npx --yes --offline --package "$dist/ctxtax-$version.tgz" ctxtax "$@"; }
from_archive() {
  [ -x ctxtax ] || tar -xzf "$archive" --strip-components 1
  as_user ./ctxtax "$@"
}

for ctxtax in from_wheel from_npm from_npx from_archive; do
  mkdir "$scratch/$ctxtax" && cd "$scratch/$ctxtax"
  began=$(date +%s%3N)
  $ctxtax demo --practice practice >/dev/null
  cp -r practice/.claude .
  echo '{"mcpServers": {"orders": {"command": "ctxtax", "args": ["demo-server", "orders"]}}}' >.claude.json
  $ctxtax audit >audit.txt
  grep -q '5 conversations' audit.txt
  $ctxtax demo >demo.txt
  grep -q '56/96' demo.txt
  $ctxtax wrap claude-code --yes >/dev/null
  echo "$ctxtax: installed, and ran audit, demo and wrap, in $(($(date +%s%3N) - began)) ms"

  # The entry must outlive the package manager's cache.
  rm -rf .cache .npm npm
  as_user "$(node -p 'require("./.claude.json").mcpServers.orders.command')" --version
done

# No container engine is needed for this: the image's files, run as its user, in a root of their own.
if [ "$(id -u)" = 0 ]; then
  buildah=(buildah --storage-driver vfs --root "$scratch/store" --runroot "$scratch/run")
  container=$(cd "$dist" && "${buildah[@]}" from --quiet "oci-archive:ctxtax-$version-image.tar")
  user=$("${buildah[@]}" inspect --format '{{.OCIv1.Config.User}}' "$container")
  [ "$user" = 65532:65532 ]
  env -i HOME=/data "$(command -v chroot)" --userspec "$user" "$("${buildah[@]}" mount "$container")" \
    /usr/local/bin/ctxtax import
  echo "the image runs as $user"
else
  echo "left out: the image, which only root can enter without a container engine"
fi
