#!/bin/sh
# Rewrite constraints.txt from a fresh resolve. Use the oldest supported Python, so that the
# pinned versions install on all of them.
set -eu
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1

scripts/make-venv.sh "$scratch/venv"
"$scratch/venv/bin/python" -m pip install --quiet -e '.[dev]'
# Unlike `pip freeze`, this never writes a URL or a path.
"$scratch/venv/bin/python" -m pip list --format=freeze \
    --exclude signoff --exclude pip --exclude setuptools >"$scratch/pins"
cat "$scratch/pins" >constraints.txt
echo "Pinned $(grep -c == constraints.txt) packages in constraints.txt."
