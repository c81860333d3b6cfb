#!/bin/bash
# Usage: fetch-arm-libraries.sh FOLDER
# Unpacks the distribution's arm64 builds of our dependencies there, for cmake/aarch64.cmake.
# apt works on a state of its own, so the system is not changed and root is not needed.
set -euo pipefail

packages=(libcmocka-dev libisal-dev libjpeg-dev libpng-dev libwebp-dev zlib1g-dev)
folder=$(realpath -m "$1")
[ "$(cat "$folder/packages.txt" 2>/dev/null)" != "${packages[*]}" ] || exit 0

state=$folder/apt
mkdir -p "$state/lists/partial" "$state/archives/partial"
touch "$state/status"
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=true -o "Dir::Cache=$state"
    -o "Dir::State=$state" -o "Dir::State::status=$state/status")
. /etc/os-release
if [ "$ID" = ubuntu ]; then
    # Ubuntu keeps arm64 in another archive.
    echo "deb [signed-by=/usr/share/keyrings/ubuntu-archive-keyring.gpg]" \
        "http://ports.ubuntu.com/ubuntu-ports $VERSION_CODENAME main universe" >"$state/sources.list"
    apt+=(-o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null)
fi
"${apt[@]}" update || true
"${apt[@]}" install --yes --download-only --no-install-recommends "${packages[@]}"

# The C library and what it needs come with the cross compiler.
for archive in "$state"/archives/*.deb; do
    case $(basename "$archive") in
    *cmocka* | *isal* | *jpeg* | *png* | *webp* | *sharpyuv* | zlib*) dpkg-deb --extract "$archive" "$folder" ;;
    esac
done
find "$folder" -type l -lname '/*' | while read -r link; do
    ln --symbolic --force --relative "$folder$(readlink "$link")" "$link"
done
rm -r "$state"
echo "${packages[*]}" >"$folder/packages.txt"
