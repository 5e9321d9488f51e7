#!/bin/sh
# Make sure that the tests can find PostgreSQL's initdb and postgres. Starts no service.
set -eu

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools

has() {
    command -v "$1" >/dev/null 2>&1
}

# The places that tests/support/postgres.py looks in.
found() {
    has initdb && return
    for program in /usr/lib/postgresql/*/bin/initdb "$tools/postgres/bin/initdb"; do
        [ -x "$program" ] && return
    done
    return 1
}

from_apt() {
    has apt-get || return 1
    if [ "$(id -u)" = 0 ]; then
        set --
    elif has sudo && { [ -t 0 ] || sudo -n true 2>/dev/null; }; then
        set -- sudo
    else
        return 1
    fi
    echo "Installing PostgreSQL with ${1:+sudo }apt-get (package postgresql)." >&2
    # One broken source fails the update, yet the install may well work.
    "$@" apt-get update -qq >&2 || true
    set -- "$@" env DEBIAN_FRONTEND=noninteractive
    # Left to itself, the package would create a cluster and run it as a system service.
    settings=/etc/postgresql-common/createcluster.d
    "$@" mkdir -p "$settings" || return 1
    echo 'create_main_cluster = false' | "$@" tee "$settings/signoff.conf" >/dev/null
    "$@" apt-get install -qq -y --no-install-recommends postgresql >&2 || true
    "$@" rm -f "$settings/signoff.conf"
    found
}

from_conda_forge() {
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        echo "Installing PostgreSQL from conda-forge into .tools/ with $conda." >&2
        "$conda" create -q -y -p "$tools/postgres" --override-channels -c conda-forge postgresql >&2 &&
            found && return
    done
    return 1
}

from_homebrew() {
    has brew || return 1
    echo "Installing PostgreSQL with Homebrew." >&2
    brew install postgresql@17 >&2 && mkdir -p "$tools" &&
        ln -sfn "$(brew --prefix postgresql@17)" "$tools/postgres" && found
}

if found || from_apt || from_conda_forge || from_homebrew; then
    exit 0
fi

cat >&2 <<'MESSAGE'
Found no PostgreSQL server (initdb), and could not install one. Try:
  Debian, Ubuntu   sudo apt-get install postgresql
  Fedora           sudo dnf install postgresql-server
  macOS            brew install postgresql@17
  conda            conda install -c conda-forge postgresql
MESSAGE
exit 1
