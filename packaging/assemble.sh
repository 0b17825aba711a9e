#!/usr/bin/env bash
# From the targets' packages in dist/, makes the npm package, the Homebrew formula, the image and the checksums.
# CTXTAX_RELEASE_URL is where the archives will be published. Without it, the packages are for this machine.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."
. packaging/tools.sh

npm_package() (
  mkdir "$scratch/npm"
  cp packaging/npm/ctxtax.cjs README.md LICENSE-* "$scratch/npm"
  cd "$scratch/npm"
  new_npm_package ctxtax
  npm pkg set bin.ctxtax=ctxtax.cjs 'engines.node=>=18'
  for tarball in "$dist"/ctxtax-*-*-"$version".tgz; do
    name=$(basename "$tarball" "-$version.tgz")
    npm pkg set "optionalDependencies.$name=$version"
    # No registry has the platforms' packages yet, so this one carries them.
    if [ -z "${CTXTAX_RELEASE_URL:-}" ]; then
      mkdir -p "node_modules/$name"
      tar -xzf "$tarball" -C "node_modules/$name" --strip-components 1
      npm pkg set "bundleDependencies[]=$name"
    fi
  done
  npm pack --silent --pack-destination "$dist"
)

# Takes the end of a target's name, and Homebrew's name for that system.
formula_sources() {
  local archives=(dist/ctxtax-"$version"-*-"$1".tar.gz)
  [ ${#archives[@]} -gt 0 ] || return 0
  echo "  on_$2 do"
  for archive in "${archives[@]}"; do
    if [[ $archive = *-aarch64-* ]]; then echo "    on_arm do"; else echo "    on_intel do"; fi
    echo "      url \"${CTXTAX_RELEASE_URL:-file://$dist}/${archive##*/}\""
    echo "      sha256 \"$(sha256sum "$archive" | cut -d ' ' -f 1)\""
    echo "    end"
  done
  printf '  end\n\n'
}

formula() {
  cat <<END
class Ctxtax < Formula
  desc "Measure what MCP tools cost in model context, and cut it"
  version "$version"
  license any_of: ["MIT", "Apache-2.0"]

$(formula_sources apple-darwin macos && formula_sources linux-gnu linux)

  def install
    bin.install "ctxtax"
    generate_completions_from_executable(bin/"ctxtax", "completions")
  end

  test do
    assert_match "56/96", shell_output("#{bin}/ctxtax demo")
  end
end
END
}

# The image has the binary, this machine's C library and certificates, and nothing else.
image() (
  local root=$scratch/image/root
  mkdir -p "$root"/{usr/local/bin,data,tmp}
  tar -xzf "$1" -C "$root/usr/local/bin" --strip-components 1 --wildcards '*/ctxtax'
  { ldd "$root/usr/local/bin/ctxtax" /bin/sh | grep -oE '/(usr/)?lib[^ ]+' && ls /bin/sh /etc/ssl/certs/ca-certificates.crt /usr/share/doc/{libc6,dash}/copyright; } |
    sort -u | xargs cp --parents --dereference --target-directory "$root"
  echo 'ctxtax:x:65532:65532::/data:/bin/sh' >"$root/etc/passwd"
  chmod 1777 "$root/tmp"
  use_debians buildah buildah
  local buildah=(buildah --storage-driver vfs --root "$scratch/store" --runroot "$scratch/run")
  "${buildah[@]}" build --quiet --isolation chroot --tag "ctxtax:$version" --file packaging/Containerfile "$scratch/image"
  "${buildah[@]}" push --quiet "ctxtax:$version" "oci-archive:dist/ctxtax-$version-image.tar:ctxtax:$version"
)

npm_package
formula >dist/ctxtax.rb
for archive in dist/ctxtax-*-x86_64-unknown-linux-gnu.tar.gz; do
  image "$archive"
done
cd dist
sha256sum ctxtax* >SHA256SUMS
