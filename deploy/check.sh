#!/bin/sh
# Validate the Compose file, the Kubernetes manifests and the alert rules. Needs no Docker engine.
set -eu
cd "$(dirname "$0")/.."

tools=$PWD/.tools/deploy
PATH=$PATH:$tools/bin

has() {
    command -v "$1" >/dev/null 2>&1
}

from_conda_forge() {
    for conda in micromamba mamba conda; do
        has "$conda" || continue
        echo "Installing docker-compose and kustomize into .tools/ with $conda." >&2
        "$conda" create -q -y -p "$tools" --override-channels -c conda-forge \
            docker-compose kustomize >&2 && return
    done
    echo "Put docker-compose and kustomize on PATH, or micromamba to install them." >&2
    return 1
}

# conda-forge's Prometheus lacks promtool. Unpacking Debian's needs no root and starts no service.
from_apt() (
    has apt-get && mkdir -p "$tools/bin" "$tools/deb" && cd "$tools/deb" || exit 1
    apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus || exit 1
    dpkg-deb -x ./*.deb . && mv usr/bin/promtool "$tools/bin/" && rm -r "$tools/deb"
)

has docker-compose && has kustomize || from_conda_forge

docker-compose -f docker-compose.yml config --quiet
echo "docker-compose.yml is valid."
kustomize build deploy/kubernetes >/dev/null
echo "deploy/kubernetes builds."
if has promtool || from_apt; then
    promtool check rules deploy/alerts.yaml
else
    echo "deploy/alerts.yaml was NOT checked: put promtool on PATH." >&2
fi
