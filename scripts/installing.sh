# What the install scripts share. They source it.

root=$(CDPATH='' cd "$(dirname "$0")/.." && pwd)
tools=$root/.tools
PATH=$tools/bin:$PATH

has() {
    command -v "$1" >/dev/null 2>&1
}

# Whether apt-get can be run: as root, or by a sudo that will not hang for want of a password.
has_apt() {
    has apt-get || return 1
    [ "$(id -u)" = 0 ] || { has sudo && { [ -t 0 ] || sudo -n true 2>/dev/null; }; }
}

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_install() {
    has_apt || return 1
    echo "Installing $* with apt-get, as root." >&2
    # One broken source fails the update, yet the install may well work.
    as_root apt-get update -qq >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "$@" >&2
}

brew_install() {
    has brew || return 1
    echo "Installing $* with Homebrew." >&2
    brew install "$@" >&2
}

# conda_install FOLDER PACKAGE
conda_install() {
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        echo "Installing $2 from conda-forge into .tools/ with $conda." >&2
        "$conda" create -q -y -p "$tools/$1" --override-channels -c conda-forge "$2" >&2 && return
    done
    return 1
}
