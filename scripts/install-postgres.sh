#!/bin/sh
# Make sure that the tests can find PostgreSQL's initdb and postgres. Starts no service.
set -eu

. "$(dirname "$0")/installing.sh"

# The places that tests/support/postgres.py looks in.
found() {
    has initdb && return
    for program in /usr/lib/postgresql/*/bin/initdb "$tools/postgres/bin/initdb"; do
        [ -x "$program" ] && return
    done
    return 1
}

from_apt() {
    has_apt || return 1
    # Left to itself, the package would create a cluster and run it as a system service.
    settings=/etc/postgresql-common/createcluster.d
    as_root mkdir -p "$settings" || return 1
    trap 'as_root rm -f "$settings/signoff.conf"' EXIT
    trap 'exit 130' HUP INT TERM # Or else dash would skip the line above.
    echo 'create_main_cluster = false' | as_root tee "$settings/signoff.conf" >/dev/null
    apt_install postgresql || true
    found
}

from_conda_forge() {
    conda_install postgres postgresql && found
}

from_homebrew() {
    brew_install postgresql@17 && mkdir -p "$tools" &&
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
