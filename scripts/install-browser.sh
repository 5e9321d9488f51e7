#!/bin/sh
# Make sure that the tests have Chromium, and axe to check the pages with.
set -eu

. "$(dirname "$0")/installing.sh"

# The names that tests/support/browser.py looks for.
found() {
    has chromium || has chromium-browser || has google-chrome
}

on_macos() {
    chrome='/Applications/Google Chrome.app/Contents/MacOS/Google Chrome'
    [ -x "$chrome" ] || brew_install --cask google-chrome || return 1
    mkdir -p "$tools/bin"
    printf '#!/bin/sh\nexec "%s" "$@"\n' "$chrome" >"$tools/bin/google-chrome"
    chmod +x "$tools/bin/google-chrome"
}

if ! found && ! apt_install chromium fonts-liberation && ! on_macos; then
    echo "Found neither chromium nor google-chrome on PATH, and could not install one." >&2
    exit 1
fi

axe=4.14.1
if ! grep -qs "axe v$axe" "$tools/web/node_modules/axe-core/axe.min.js"; then
    PATH=$PATH:$tools/node/bin
    if ! has npm && ! conda_install node nodejs && ! apt_install npm && ! brew_install node; then
        echo "Found no npm, which fetches axe-core, and could not install it." >&2
        exit 1
    fi
    npm install --loglevel error --prefix "$tools/web" --no-package-lock --no-audit --no-fund \
        --no-update-notifier --ignore-scripts "axe-core@$axe" >&2
fi
