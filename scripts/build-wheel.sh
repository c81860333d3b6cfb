#!/bin/bash
# Usage: build-wheel.sh WORK_FOLDER OUTPUT_FOLDER SLIM_CURL SLIM_FFMPEG
# Builds the sdist, and from it the wheels of the package and of the media plug-in, which carry their
# libraries and the licences of those. SLIM_CURL is ON or OFF, as for build-static-libraries.sh. With
# SLIM_FFMPEG OFF, nothing is built for the media wheel, which then needs the system's FFmpeg.
# The package's wheel is linked against glibc 2.28, where that is possible.
set -euo pipefail

work=$(realpath -m "$1")
output=$(realpath -m "$2")
scripts/build-static-libraries.sh "$work/static" "$3"
if [ "$4" = OFF ]; then
    media=$work/no-media left_out=('--exclude=libav*')
    mkdir -p "$media"
    : >"$media/origins.txt"
else
    media=$work/media left_out=()
    scripts/build-media-libraries.sh "$media"
fi
rm -rf "$work"/{sdist,source,plain,repaired} "$output"/feedline{,_media}-*.{whl,tar.gz}
mkdir -p "$work"/{sdist,source} "$output"

# Usage: logged COMMAND...
logged() {
    "$@" >"$work/log" 2>&1 || {
        cat "$work/log" >&2
        exit 1
    }
}

# The distribution's archives work with the old glibc, unless they were compiled with the headers of
# 2.38 or later, which rename strtol and sscanf.
old_glibc_flags() {
    local host sysroot
    host=$(getconf GNU_LIBC_VERSION)
    if [ "$1" = OFF ] || ! command -v micromamba >/dev/null || [ "${host##*.}" -ge 38 ]; then
        echo "A wheel for glibc 2.28 needs SLIM_CURL=ON, micromamba and Debian 12 or Ubuntu 22.04," \
            "so this one is for later systems" >&2
        return
    fi
    sysroot=$(scripts/old-glibc.sh "$work/glibc") || return
    echo "--sysroot=$sysroot -B$sysroot/usr/lib64 -L$sysroot/usr/lib64 -pthread"
}

# Usage: build_and_repair NAME PROJECT_FOLDER LIBRARIES_FOLDER AUDITWHEEL_OPTION...
build_and_repair() {
    PKG_CONFIG_PATH=$3/lib/pkgconfig logged python -m pip wheel "$2" --no-deps --no-build-isolation \
        --wheel-dir "$work/plain" --config-settings=build-dir="$work/source/build/$1" \
        --config-settings=cmake.define.FEEDLINE_REQUIRE_ALL=ON
    logged auditwheel repair --wheel-dir "$work/repaired" "${@:4}" "$work/plain/$1"-*.whl
}

# Usage: add_licences NAME LIBRARIES_FOLDER
add_licences() {
    python scripts/add_licences.py "$work"/{plain,repaired}/"$1"-*.whl "$output" "$2/origins.txt"
}

echo "Building the sdist, and the wheels from it"
logged python -c 'import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])' "$work/sdist"
tar --extract --file "$work"/sdist/*.tar.gz --directory "$work/source" --strip-components=1
cp "$work"/sdist/*.tar.gz "$output"

# CMake takes these only in a new build folder, which this is.
flags=$(old_glibc_flags "$3")
LDFLAGS="${LDFLAGS:-} $flags" CMAKE_LIBRARY_PATH=$work/static/lib \
    build_and_repair feedline "$work/source" "$work/static"
add_licences feedline "$work/static"

export LD_LIBRARY_PATH=$media/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
build_and_repair feedline_media "$work/source/plugins/media/python" "$media" "${left_out[@]}"
python scripts/rename_symbols.py "$work"/repaired/feedline_media-*.whl
add_licences feedline_media "$media"
du --human-readable "$2"/feedline{,_media}-*
