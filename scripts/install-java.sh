#!/bin/sh
# Installs what the local broker lacks: from Debian, or else from conda-forge into the folder $1.
set -eu
folder=$1
# The order in which Berth looks for these programs.
PATH="${JAVA_HOME:+$JAVA_HOME/bin:}${MAVEN_HOME:+$MAVEN_HOME/bin:}$folder/bin:$PATH"

. "$(dirname "$0")/shell-helpers.sh"

ready() {
    hash -r
    major=$(java -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p')
    [ "${major:-0}" -ge 17 ] && { [ -n "${KAFKA_HOME:-}" ] || has mvn; }
}

ready && exit
if has apt-get && as_root true 2>/dev/null; then
    echo "Installing Java and Maven with apt-get..." >&2
    as_root apt-get update -qq || true
    apt_install default-jre-headless maven || true
    ready && exit
fi
for conda in micromamba mamba conda; do
    if has $conda; then
        echo "Installing Java and Maven from conda-forge into $folder..." >&2
        $conda create --yes --quiet --prefix "$PWD/$folder" \
            --override-channels --channel conda-forge 'openjdk>=17' maven >/dev/null || true
        ready && exit
    fi
done
echo "Install Java 17 or later and Maven (Debian: apt-get install default-jre-headless maven; macOS: brew install maven)." >&2
exit 1
