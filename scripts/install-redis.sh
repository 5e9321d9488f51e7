#!/bin/sh
# Make sure that there is a Redis server, on PATH or in .tools/bin. Starts no service.
set -eu

. "$(dirname "$0")/installing.sh"

# Signoff refuses a Redis that is older than 6.2, such as Ubuntu 22.04's.
recent() {
    "$1" --version 2>/dev/null | grep -Eq ' v=(6\.[2-9]|[7-9]|[1-9][0-9])'
}

# The one that `signoff up` would run.
found() {
    recent "$(command -v redis-server || command -v valkey-server)"
}

adopt() {
    mkdir -p "$tools/bin" && ln -sf "$1" "$tools/bin/redis-server" || return 1
    recent "$tools/bin/redis-server" && return
    rm -f "$tools/bin/redis-server"
    return 1
}

# Debian's redis-server package is a system service and a link to a program in redis-tools, which
# acts on the name it is called by. So redis-tools and a link of our own give just the server.
from_apt() {
    has redis-check-rdb || apt_install redis-tools || return 1
    adopt "$(command -v redis-check-rdb)"
}

from_conda_forge() {
    conda_install redis redis-server && adopt "$tools/redis/bin/redis-server"
}

from_homebrew() {
    brew_install redis && adopt "$(brew --prefix redis)/bin/redis-server"
}

if found || from_apt || from_conda_forge || from_homebrew; then
    # So that `signoff up` finds it too, once the virtual environment is active.
    if [ -x "$tools/bin/redis-server" ] && [ -d "$root/.venv/bin" ]; then
        ln -sf "$tools/bin/redis-server" "$root/.venv/bin/redis-server"
    fi
    exit 0
fi

cat >&2 <<'MESSAGE'
Found no redis-server or valkey-server of version 6.2 or later, and could not install one. Try:
  Debian, Ubuntu   sudo apt-get install redis-server (too old on Ubuntu 22.04)
  Fedora           sudo dnf install valkey
  macOS            brew install redis
  conda            conda install -c conda-forge redis-server
MESSAGE
exit 1
