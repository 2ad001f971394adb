#!/usr/bin/env bash
# Lints the Python SDK, and tests its wheel against real processes. Needs Python 3.11 or later.
set -euo pipefail

[[ -d target/ci/python ]] || python3 -m venv target/ci/python
source target/ci/python/bin/activate
cd python
# pip builds the wheel again each time, which also writes the stubs that mypy needs.
pip install --quiet --disable-pip-version-check --no-compile '.[dev]'
[[ ${1-} != --install ]] || exit 0

ruff format --check
ruff check
mypy
pytest --quiet
