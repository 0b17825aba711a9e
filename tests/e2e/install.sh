#!/usr/bin/env bash
# Installs what the end-to-end tests run, into this folder. Needs Node.js 22 and Python 3.10, or later.
set -euo pipefail
cd "$(dirname "$0")"

npm ci --no-audit --no-fund
python3 -m venv .tools/venv
.tools/venv/bin/pip install --quiet --requirement requirements.txt

# The server that the conformance suite expects ships only in the Python SDK's source archive.
if [ ! -d .tools/mcp ]; then
  .tools/venv/bin/pip download --quiet --no-deps --no-binary mcp --dest .tools "$(grep '^mcp==' requirements.txt)"
  mkdir .tools/mcp
  tar --extract --file .tools/mcp-*.tar.gz --directory .tools/mcp --strip-components 1
fi
