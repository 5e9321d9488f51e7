#!/bin/sh
# Make sure that there is a Redis server, on PATH or in .tools/bin. Starts no service.
set -eu

. "$(dirname "$0")/installing.sh"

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
    has redis-check-rdb || apt_install redis-tools || return 1
    adopt "$(command -v redis-check-rdb)"
}

from_conda_forge() {
    conda_install redis redis-server && adopt "$tools/redis/bin/redis-server"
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
