#!/bin/bash
# Usage: old-glibc.sh FOLDER [PACKAGE...]
# Installs glibc 2.28 and any other packages from conda-forge into FOLDER, and prints glibc's root.
set -euo pipefail

folder=$(realpath -m "$1")
machine=$(uname -m)
wanted=("sysroot_linux-${machine/x86_/}=2.28" "${@:2}")
if [ "$(cat "$folder/installed.txt" 2>/dev/null)" != "${wanted[*]}" ]; then
    rm -rf "$folder"
    micromamba create --quiet --yes --no-pyc --prefix "$folder" \
        --override-channels --channel conda-forge "${wanted[@]}" >&2
    echo "${wanted[*]}" >"$folder/installed.txt"
fi
echo "$folder/$machine-conda-linux-gnu/sysroot"
