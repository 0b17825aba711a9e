#!/usr/bin/env bash
# Installs each x86-64 Linux package from dist/ as a user would: in a new home, with no Rust on the path, and offline.
set -euo pipefail
cd "$(dirname "$0")/.."
. packaging/tools.sh
use_zig
(cd dist && sha256sum --quiet --check SHA256SUMS)

mkdir "$scratch/bin"
for program in uvx node npm npx bash sh env tar gzip grep cut; do
  ln -s "$(command -v $program)" "$scratch/bin"
done
ln -s "$(python3 -c 'import sys; print(sys._base_executable)')" "$scratch/bin/python3"
wheel=$(ls "$dist"/*manylinux*x86_64*.whl) archive=$dist/ctxtax-$version-x86_64-unknown-linux-gnu.tar.gz

# The tutorial's commands. It changes HOME, so each package keeps its own cache where it was.
tutorial=$(sed -n 's/^\$ //p' docs/tutorial.md)
as_user() {
  env -i PATH="$PWD/npm/bin:$PWD/bin:$scratch/bin" HOME="$PWD" CTXTAX_SYSTEM_ROOT="$PWD" \
    UV_CACHE_DIR="$PWD/.cache/uv" npm_config_cache="$PWD/.npm" npm_config_update_notifier=false "$@"
}
runs_as() { printf '#!/bin/sh\nexec %s "$@"\n' "$*" >bin/ctxtax && chmod +x bin/ctxtax; }
from_wheel() { runs_as uvx --quiet --offline --from "$wheel" ctxtax; }
from_npm() { as_user npm install --silent --offline --global --prefix npm "$dist/ctxtax-$version.tgz"; }
# Given a file, npx unpacks it again for every command.
from_npx() { runs_as npx --yes --offline --package "$dist/ctxtax-$version.tgz" ctxtax; }
from_archive() { tar -xzf "$archive" --strip-components 1 --directory bin; }

for install in from_wheel from_npm from_npx from_archive; do
  mkdir -p "$scratch/$install/bin" && cd "$scratch/$install"
  began=$(date +%s%3N)
  $install
  as_user bash -ec "$tutorial" >tutorial.txt
  grep -q 'After: .* 5 conversations' tutorial.txt
  echo "$install: installed, and ran the tutorial, in $(($(date +%s%3N) - began)) ms"

  as_user ctxtax demo >demo.txt
  grep -q '56/96' demo.txt
  echo '{"mcpServers": {"orders": {"command": "ctxtax", "args": ["demo-server", "orders"]}}}' >.claude.json
  as_user ctxtax wrap claude-code --yes >/dev/null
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
