#!/usr/bin/env bash
# Installs the two peers under the target folder, and runs the relay benchmark with them. Needs Python and Node.js.
set -euo pipefail
cd "$(dirname "$0")/.."
peers=${CARGO_TARGET_DIR:-$PWD/target}/peers

python3 -m venv "$peers/venv"
"$peers/venv/bin/pip" install --quiet mcp-compressor==0.38.2
npm install --prefix "$peers" --silent --ignore-scripts --no-audit --no-fund mcp-proxy@6.7.19

MCP_COMPRESSOR=$peers/venv/bin/mcp-compressor MCP_PROXY=$peers/node_modules/.bin/mcp-proxy cargo bench --bench relay
