#!/bin/bash
# Usage: check-wheel.sh DIST_FOLDER
# Installs the wheel, the sdist and the last commit as a user would: outside the checkout, each into
# an empty environment. Each runs the README's first example. `python` must have the extra test-all.
set -euo pipefail

root=$PWD
dist=$(realpath "$1")
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
mkdir "$work/tmp"
python scripts/write_photos.py "$work/photos"
awk '/^```/ && inside { exit } inside; /^```python/ { inside = 1 }' README.md >"$work/example.py"
cd "$work"
unset PYTHONPATH
export FEEDLINE_CACHE_DIR=$work/cache
# These only let ccache serve the builds from source. pip makes those in TMPDIR.
export TMPDIR=$work/tmp CCACHE_BASEDIR=$work SKBUILD_BUILD_DIR=build/python

# Usage: try NAME WHAT_TO_INSTALL
try() {
    echo "The $1 installs, and runs the README's first example"
    python -m venv --without-pip "$1"
    # pip's cache would answer with a wheel from an earlier sdist of the same name.
    python -m pip --python "$1/bin/python" install --quiet --no-cache-dir --no-compile "$2"
    "$1/bin/feedline" --version
    "$1/bin/python" -I example.py >"$1/output.txt"
    grep -m 1 '3, 224, 224' "$1/output.txt"
    "$1/bin/python" -I - <<'END'
from importlib import metadata, resources

import feedline as fl

package = metadata.distribution("feedline")
assert "Tag: cp311-abi3-" in package.read_text("WHEEL")
assert package.version == fl.__version__
assert resources.files(fl).joinpath("py.typed").is_file()
installed = {each.name for each in metadata.distributions()}
assert installed == {"feedline", "numpy"}, installed
END
    diff <(echo PyInit__core) \
        <(nm --dynamic --defined-only --format=just-symbols "$1"/lib/*/site-packages/feedline/*.so)
}

try wheel "$dist"/feedline-*.whl
echo "The example plug-in builds with the wheel's headers, and loads"
cp "$root"/examples/plugin/signals.{c,py} .
cc -shared -fPIC -I"$(wheel/bin/python -Ic 'import feedline; print(feedline.plugins.get_include())')" \
    signals.c -o libsignals.so
wheel/bin/python -I signals.py
echo "A media operation says what to install, and the extra brings it"
if wheel/bin/python -Ic 'import feedline as fl; fl.ops.decode_audio()' 2>error.txt; then exit 1; fi
grep -F 'pip install "feedline[media]"' error.txt
python -m pip --python wheel/bin/python install --quiet --no-compile --no-index --find-links "$dist" \
    "feedline[media]"
try sdist "$dist"/feedline-*.tar.gz
try repository "git+file://$root"

FEEDLINE_WHEEL_PYTHON=$work/wheel/bin/python python -m pytest --quiet -p no:cacheprovider \
    "$root"/tests/python/{project/wheel_checks,remote/test_authorities}.py

if compgen -G "wheel/lib/*/site-packages/feedline_media.libs/libavcodec*" >/dev/null; then
    echo "The tests of audio and video pass on the libraries that were built for the wheel"
    mkdir media
    cp --recursive wheel/lib/*/site-packages/feedline_media* media
    PYTHONPATH=$work/media python -m pytest --quiet -p no:cacheprovider --tier=quick \
        "$root/tests/python/media"
fi
