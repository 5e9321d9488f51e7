#!/bin/sh
# Make sure that there is a Redis server, on PATH or in .tools/bin. Starts no service.
set -eu

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$PATH:$tools/bin

has() {
    command -v "$1" >/dev/null 2>&1
}

adopt() {
    mkdir -p "$tools/bin" && ln -sf "$1" "$tools/bin/redis-server" || return 1
    case $("$tools/bin/redis-server" --version 2>/dev/null) in
        *" v="*) ;;
        *) rm -f "$tools/bin/redis-server" && return 1 ;;
    esac
}

# Debian's redis-server package is a system service and a link to a program in redis-tools, which
# acts on the name it is called by. So redis-tools and a link of our own give just the server.
from_apt() {
    has apt-get || return 1
    if ! has redis-check-rdb; then
        if [ "$(id -u)" = 0 ]; then
            set --
        elif has sudo && { [ -t 0 ] || sudo -n true 2>/dev/null; }; then
            set -- sudo
        else
            return 1
        fi
        echo "Installing Redis with ${1:+sudo }apt-get (package redis-tools)." >&2
        # One broken source fails the update, yet the install may well work.
        "$@" apt-get update -qq >&2 || true
        "$@" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq -y --no-install-recommends redis-tools >&2 || return 1
    fi
    adopt "$(command -v redis-check-rdb)"
}

from_conda_forge() {
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        echo "Installing Redis from conda-forge into .tools/ with $conda." >&2
        "$conda" create -q -y -p "$tools/redis" --override-channels -c conda-forge redis-server >&2 &&
            adopt "$tools/redis/bin/redis-server" && return
    done
    return 1
}

from_homebrew() {
    has brew || return 1
    echo "Installing Redis with Homebrew." >&2
    brew install redis >&2 && adopt "$(brew --prefix redis)/bin/redis-server"
}

if has redis-server || has valkey-server || from_apt || from_conda_forge || from_homebrew; then
    # So that `signoff up` finds it too, once the virtual environment is active.
    if [ -x "$tools/bin/redis-server" ] && [ -d "$tools/../.venv/bin" ]; then
        ln -sf "$tools/bin/redis-server" "$tools/../.venv/bin/redis-server"
    fi
    exit 0
fi

cat >&2 <<'MESSAGE'
Found neither redis-server nor valkey-server on PATH, and could not install one. Try:
  Debian, Ubuntu   sudo apt-get install redis-server
  Fedora           sudo dnf install valkey
  macOS            brew install redis
  conda            conda install -c conda-forge redis-server
MESSAGE
exit 1
