#!/bin/bash
# Usage: setup.sh build|test|wheel|ci    the system packages for that job, and .venv with its tools
#        setup.sh extras NAME            what that extra of the package requires, into .venv
#        setup.sh media-sources          what building FFmpeg and libsndfile needs besides
#        setup.sh minio                  the tests' S3 server, into build/minio
# It installs only what is missing. PYTHON3 chooses the interpreter for a new .venv.
set -euo pipefail
cd "$(dirname "$0")/.."

build_packages=(gcc libc6-dev pkg-config libjpeg-dev libpng-dev zlib1g-dev libwebp-dev libisal-dev
    libcurl4-openssl-dev libssl-dev libexpat1-dev libzstd-dev libyajl-dev
    libavformat-dev libavcodec-dev libavutil-dev libsndfile1-dev libsoxr-dev
    libflac-dev libmpg123-dev libogg-dev libopus-dev libvorbis-dev)
test_packages=(ffmpeg libcmocka-dev locales openssl)
wheel_packages=(binutils ca-certificates ccache dpkg-dev git openssl)
# For the libraries that the media wheel builds from source.
media_source_packages=(libdav1d-dev make nasm)
ci_packages=("${test_packages[@]}" "${wheel_packages[@]}" clang clang-format clang-tidy
    libclang-rt-dev lld)
if [ "$(uname -m)" != aarch64 ]; then
    ci_packages+=(gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user)
fi
# Packages are built without isolation, so setuptools serves those that ship as source.
build_tools=("cmake>=3.26" ninja "scikit-build-core>=1.0" "setuptools>=70.1")
# Pinned, as add_licences.py uses its modules, which are no stable interface.
wheel_tools=("auditwheel==6.8.2" "patchelf>=0.18")

fail() {
    echo "setup: $*" >&2
    exit 1
}

install_missing() {
    if ! command -v apt-get >/dev/null; then
        echo "setup: this system has no apt; going on as if it had its versions of: $*" >&2
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
            grep -x installed >/dev/null || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if [ "$(id -u)" != 0 ]; then
        command -v sudo >/dev/null ||
            fail "there is no sudo here; as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}"
    # One broken source in the list should not stop the rest.
    "${as_root[@]}" apt-get update -qq || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

# The distribution's comes first, as it is optimised with profiles, and pyenv's is not.
find_python() {
    local python
    for python in ${PYTHON3:-/usr/bin/python3 python3 python3.14 python3.13 python3.12 python3.11}; do
        if "$python" - 2>/dev/null <<'END'; then
import ensurepip, os, sys, sysconfig
has_header = os.path.exists(sysconfig.get_path("include") + "/Python.h")
sys.exit(not (sys.version_info >= (3, 11) and has_header))
END
            echo "$python"
            return
        fi
    done
    return 1
}

make_venv() {
    local python
    find_python >/dev/null || install_missing python3 python3-venv python3-dev
    find_python >/dev/null || install_missing python3.11 python3.11-venv python3.11-dev
    python=$(find_python) ||
        fail "found no Python 3.11 or later with venv and headers; set PYTHON3 to one"
    echo "Making .venv with $("$python" --version)"
    "$python" -m venv .venv
}

# The S3 server of the tests. Debian has none.
install_minio() {
    if command -v minio >/dev/null || [ -x build/minio/bin/minio ]; then
        return
    fi
    command -v micromamba >/dev/null ||
        fail "the S3 tests need MinIO; put minio on PATH, or micromamba, which can install it"
    echo "Installing MinIO into build/minio"
    rm -rf build/minio
    micromamba create --quiet --yes --prefix "$PWD/build/minio" \
        --override-channels --channel conda-forge minio-server
}

# The stamp comes last, so that a set-up that was interrupted is done again.
pip_install() {
    local stamp=.venv/$1.txt
    shift
    if [ ! -x .venv/bin/python ] || [ "$(cat "$stamp" 2>/dev/null)" != "$*" ]; then
        .venv/bin/python -m pip --version >/dev/null 2>&1 || make_venv
        # Python compiles the few modules that are used, which is far quicker than compiling all.
        .venv/bin/python -m pip install --quiet --no-compile "pip>=23.1" "$@"
        echo "$*" >"$stamp"
    fi
}

case ${1:-} in
build) install_missing "${build_packages[@]}" ;;
test) install_missing "${build_packages[@]}" "${test_packages[@]}" ;;
wheel) install_missing "${build_packages[@]}" "${wheel_packages[@]}" ;;
ci) install_missing "${build_packages[@]}" "${ci_packages[@]}" ;;
media-sources)
    install_missing "${media_source_packages[@]}"
    exit
    ;;
minio)
    install_minio
    exit
    ;;
extras)
    listed=$(.venv/bin/python scripts/requirements.py "$2")
    mapfile -t requirements <<<"$listed"
    pip_install "extra-$2" "${requirements[@]}"
    exit
    ;;
*) fail "say build, test, wheel, ci, extras, media-sources or minio" ;;
esac
pip_install build-tools "${build_tools[@]}"
case $1 in wheel | ci) pip_install wheel-tools "${wheel_tools[@]}" ;; esac
