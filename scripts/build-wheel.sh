#!/bin/bash
# Usage: build-wheel.sh WORK_FOLDER OUTPUT_FOLDER SLIM_CURL
# Builds the sdist, and from it a wheel that carries its libraries and their licences.
# SLIM_CURL is ON or OFF, as for build-static-libraries.sh.
set -euo pipefail

work=$(realpath -m "$1")
output=$(realpath -m "$2")
static=$work/static
scripts/build-static-libraries.sh "$static" "$3"
rm -rf "$work"/{sdist,source,plain,repaired} "$output"/feedline-*.{whl,tar.gz}
mkdir -p "$work"/{sdist,source} "$output"

# Usage: logged COMMAND...
logged() {
    "$@" >"$work/log" 2>&1 || {
        cat "$work/log" >&2
        exit 1
    }
}

echo "Building the sdist, and the wheel from it"
logged python -c 'import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])' "$work/sdist"
tar --extract --file "$work"/sdist/*.tar.gz --directory "$work/source" --strip-components=1
PKG_CONFIG_PATH=$static/lib/pkgconfig logged python -m pip wheel "$work/source" \
    --no-deps --no-build-isolation --wheel-dir "$work/plain" \
    --config-settings=build-dir=build/python --config-settings=cmake.define.FEEDLINE_REQUIRE_ALL=ON

logged auditwheel repair --wheel-dir "$work/repaired" "$work"/plain/*.whl
python scripts/add_licences.py "$work"/plain/*.whl "$work"/repaired/*.whl "$output" \
    "$static/origins.txt"
cp "$work"/sdist/*.tar.gz "$output"
du --human-readable "$2"/feedline-*
