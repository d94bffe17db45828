#!/bin/sh
# Installs the programs that `make test-all` needs and this machine lacks: some with Debian's apt-get, and
# the others from conda-forge into the folder $1. With nothing missing, it returns at once.
set -eu
cd "$(dirname "$0")/.."
folder=${1:-.venv/tools}
case $folder in /*) ;; *) folder=$PWD/$folder ;; esac
PATH="$PATH:$folder/bin"
. scripts/shell-helpers.sh

KUBERNETES=1.34.3
PYTHON_HEADER='import sysconfig; print(sysconfig.get_path("include") + "/Python.h")'

missing_from_debian() {
    has chromium || echo chromium
    has openssl || echo openssl
    has cc || echo gcc libc6-dev
    [ -e "$(.venv/bin/python -c "$PYTHON_HEADER" 2>/dev/null || echo /)" ] || echo python3-dev
    pkg-config --exists libvirt 2>/dev/null || echo libvirt-dev pkg-config
}

missing_from_conda() {
    has go || echo go-nocgo
    has docker-compose || echo docker-compose
    has etcd || echo etcd
    has kubectl || echo kubernetes-client=$KUBERNETES
    has kube-apiserver && has kube-scheduler || echo kubernetes-server=$KUBERNETES
}

missing() {
    hash -r
    missing_from_debian
    missing_from_conda
    has promtool || echo promtool
}

# Installing Debian's package would start a Prometheus server, so only promtool is taken out of it.
unpack_promtool() (
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    cd "$scratch"
    apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus 2>/dev/null || exit
    dpkg-deb --fsys-tarfile ./*.deb | tar -x ./usr/bin/promtool || exit
    mv usr/bin/promtool "$folder/bin/"
)

from_debian() {
    packages=$(missing_from_debian)
    if [ -z "$packages" ] && has promtool || ! has apt-get; then return; fi
    as_root apt-get update -qq || true
    has promtool || unpack_promtool &
    if [ -n "$packages" ]; then
        echo "Installing with apt-get:" $packages >&2
        apt_install $packages || true
    fi
    wait
}

# Each run makes an environment of its own and links to it, so a later run disturbs no earlier one.
from_conda() {
    packages=$(missing_from_conda)
    [ -n "$packages" ] || return 0
    if ! has micromamba; then
        echo "micromamba is not on PATH. It is needed to install from conda-forge:" $packages >&2
        return
    fi
    echo "Installing from conda-forge into $folder:" $packages >&2
    prefix=$folder/conda-$(date +%s)
    micromamba create --yes --quiet --prefix "$prefix" \
        --override-channels --channel conda-forge $packages >/dev/null || return 0
    for program in go gofmt docker-compose etcd kubectl kube-apiserver kube-scheduler; do
        if [ -x "$prefix/bin/$program" ]; then ln -sf "$prefix/bin/$program" "$folder/bin/"; fi
    done
}

[ -n "$(missing)" ] || exit 0
mkdir -p "$folder/bin"
from_debian &
# The tests build the Go example. Doing so now fills Go's cache while apt-get downloads.
(from_conda; has go && sh scripts/build-go-example.sh /dev/null || true) &
wait
if [ -n "$(missing)" ]; then
    echo "The tests need these, which could not be installed:" $(missing) >&2
    echo "Put them on PATH, or run this again with micromamba on PATH and the right to use apt-get." >&2
    exit 1
fi
