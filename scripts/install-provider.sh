#!/bin/sh
# Make sure that the tests have an OpenID provider to sign in at. It gets an environment of its
# own, since it needs an older Authlib than Signoff does.
set -eu

. "$(dirname "$0")/installing.sh"

home=$tools/provider
set -- oidc-provider-mock==0.3.4 'authlib<1.7'

if [ -x "$home/bin/python" ] && [ "$(cat "$home/.installed" 2>/dev/null)" = "$*" ]; then
    exit 0
fi

python=$root/.venv/bin/python
[ -x "$python" ] || python=python3

echo "Installing $1 into .tools/provider." >&2
rm -rf "$home"
if has uv; then
    uv venv -q --python "$python" "$home"
    uv pip install -q --compile-bytecode --python "$home/bin/python" "$@"
else
    "$python" -m venv --without-pip "$home"
    "$python" -m pip --python "$home/bin/python" install -q --disable-pip-version-check "$@"
fi
echo "$*" >"$home/.installed"
