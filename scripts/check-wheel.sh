#!/bin/bash
# Usage: check-wheel.sh DIST_FOLDER
# Installs the wheel, the sdist and the last commit as a user would: outside the checkout, each into
# an empty environment. Each runs the README's first example, and then reads Parquet, audio and video
# with the extras. `python` must have the extra test-all.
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

ffmpeg -nostdin -v error -f lavfi -i 'aevalsrc=sin(2*PI*440*t)/2:s=16000:d=1' \
    -f lavfi -i color=gray:s=64x64:d=0.2 -map 0 tone.flac -map 1 -c:v libx264 gray.mp4

# Usage: try_extras NAME PIP_ARGUMENT...
try_extras() {
    echo "With the extras, the $1 reads Parquet, audio and video"
    python -m pip --python "$1/bin/python" install --quiet --no-compile "feedline[parquet]"
    python -m pip --python "$1/bin/python" install --quiet --no-cache-dir --no-compile "${@:2}"
    "$1/bin/python" -I - <<'END'
import pyarrow as pa
import pyarrow.parquet as pq

import feedline as fl

pq.write_table(pa.table({"x": [3, 4]}), "rows.parquet")
assert [row["x"] for row in fl.parquet("rows.parquet")] == [3, 4]
audio = fl.files(["tone.flac"]).map(fl.ops.decode_audio())[0]["audio"]
assert audio.shape == (16000,) and abs(audio.max() - 0.5) < 0.01
video = fl.files(["gray.mp4"]).map(fl.ops.decode_video(frames=2))[0]["video"]
assert video.shape == (2, 64, 64, 3) and abs(video.mean() - 128) < 2
END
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
try_extras wheel --no-index --find-links "$dist" "feedline[media]"

try sdist "$dist"/feedline-*.tar.gz
mkdir tmp/sdist
tar --extract --file "$dist"/feedline-*.tar.gz --directory tmp/sdist --strip-components=1
try_extras sdist ./tmp/sdist/plugins/media/python

try repository "git+file://$root"
try_extras repository "git+file://$root#subdirectory=plugins/media/python"

FEEDLINE_WHEEL_PYTHON=$work/wheel/bin/python python -m pytest --quiet -p no:cacheprovider \
    "$root"/tests/python/{project/wheel_checks,remote/test_authorities}.py

if compgen -G "wheel/lib/*/site-packages/feedline_media.libs/libavcodec*" >/dev/null; then
    echo "The tests of audio and video pass on the libraries that were built for the wheel"
    mkdir media
    cp --recursive wheel/lib/*/site-packages/feedline_media* media
    PYTHONPATH=$work/media python -m pytest --quiet -p no:cacheprovider --tier=quick \
        "$root/tests/python/media"
fi

if compgen -G "$dist/feedline-*manylinux_2_28_*.whl" >/dev/null; then
    echo "The wheel installs on glibc 2.28, and passes the tests of each library in it there"
    sysroot=$("$root/scripts/old-glibc.sh" old python=3.11 libstdcxx)
    # This Python loads all of glibc from there, before any module can take a part from the system.
    patchelf --output old/bin/python-old --set-interpreter "$sysroot/lib64/ld-2.28.so" --force-rpath \
        --set-rpath "$sysroot/lib64:$work/old/lib" old/bin/python3.11
    for library in lib{dl.so.2,pthread.so.0,resolv.so.2,rt.so.1,util.so.1,stdc++.so.6}; do
        patchelf --add-needed "$library" old/bin/python-old
    done
    chmod +x old/bin/python-old
    old/bin/python-old -Ic 'import os; assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"'
    python -m pip --python old/bin/python-old install --quiet --no-compile --prefer-binary \
        --root-user-action=ignore "$(echo "$dist"/feedline-*.whl)[test]"
    LD_BIND_NOW=1 old/bin/python-old -I example.py >old/output.txt
    grep -m 1 '3, 224, 224' old/output.txt
    # Other tests of authorities take a Python with no bundle of its own, and have run above.
    old/bin/python-old -m pytest --quiet -p no:cacheprovider --tier=quick \
        "$root"/tests/python/{ops/test_decode,sources/test_{parquet,text},remote/test_remote_sources}.py \
        "$root/tests/python/remote/test_authorities.py::test_the_bundle_of_the_system_is_trusted"
fi
