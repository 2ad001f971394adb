#!/bin/bash
# Uses the map console in a real browser.
set -euo pipefail

tools=$PWD/target/ci/playwright
[[ -x $tools/bin/pytest ]] || { python3 -m venv "$tools" && "$tools/bin/pip" install --quiet --no-compile playwright pytest; }
command -v chromium >/dev/null || { apt-get -qq update && apt-get -qq install --yes --no-install-recommends chromium >/dev/null; }
[[ ${1-} != --install ]] || exit 0
"$tools/bin/pytest" --quiet -p no:cacheprovider router/console/test_console.py
