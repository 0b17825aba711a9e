#!/usr/bin/env bash
# Runs the suite. The arguments are those of `ctxtax bench`, such as --model-url URL --model NAME.
# The first run installs four servers, which needs Node.js, git, and Python 3.10 or later.
set -euo pipefail
suite=$(dirname "$0")

[ -f "$suite/../coding/.tools/shop/shop.db" ] || "$suite/../coding/install.sh" >&2
exec "${CTXTAX_BIN:-ctxtax}" bench "$suite/scenario.toml" "$@"
