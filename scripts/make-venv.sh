#!/bin/sh
# Make a virtual environment with pip at $1, from $PYTHON or else the first Python 3.11+ on PATH.
set -eu

venv=$1

recent() {
    "$1" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
}

find_python() {
    if [ -n "${PYTHON:-}" ]; then
        set -- "$PYTHON"
    else
        set -- python3 python3.14 python3.13 python3.12 python3.11 python
    fi
    for python; do
        if recent "$python"; then return; fi
    done
    found=$("$1" --version 2>&1) || found="not usable"
    echo "Signoff needs Python 3.11 or newer, and $1 is $found." >&2
    echo "Install a newer one, or name it: make demo PYTHON=/path/to/python3.11" >&2
    exit 1
}

if recent "$venv/bin/python" && "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
    exit 0
fi

find_python
if ! "$python" -m venv "$venv"; then
    echo "$python could not make $venv. On Debian or Ubuntu: sudo apt-get install python3-venv" >&2
    exit 1
fi
