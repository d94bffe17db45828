#!/bin/sh
# Builds examples/go as the file $1, an absolute path. It does not optimise, which is quicker.
set -eu
cd "$(dirname "$0")/../examples/go"
exec go build -mod=readonly -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' -o "$1" .
