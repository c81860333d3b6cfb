#!/bin/bash
# Usage: check-install.sh BUILD_FOLDER
# Installs a build that was made without the optional libraries, and uses it as a C programmer would.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export FEEDLINE_CACHE_DIR=$work/cache
cmake --install "$1" --prefix "$work/prefix" >/dev/null
library=$(find "$work/prefix" -name libfeedline.so)
libraries=$(dirname "$library")

echo "The library exports the header's fl_ functions, and nothing else"
diff <(cc -E -P "$work/prefix/include/feedline/feedline.h" | tr -d '\n' | tr ';' '\n' |
    grep visibility | sed -E 's/.*"default"\)\)\)[^(]*\b(fl_\w+)\(.*/\1/' | sort) \
    <(nm --dynamic --defined-only --format=just-symbols "$library" | sort)

echo "It needs neither those libraries nor Python"
if readelf --dynamic "$library" | grep -E 'NEEDED.*(webp|isal|curl|crypto|expat|zstd|yajl|python)'; then
    exit 1
fi

python scripts/write_photos.py "$work/images"

echo "The example builds with pkg-config, and runs"
read -ra flags < <(PKG_CONFIG_PATH=$libraries/pkgconfig pkg-config --cflags --libs feedline)
cc -std=c11 -Wall -Wextra -Werror examples/train.c "${flags[@]}" -o "$work/train"
LD_LIBRARY_PATH=$libraries "$work/train" "$work/images"

echo "The example builds with find_package, and runs"
cmake -S examples -B "$work/example" -G Ninja -DCMAKE_PREFIX_PATH="$work/prefix" >/dev/null
cmake --build "$work/example"
"$work/example/train" "$work/images"

echo "The example plug-in builds with the headers alone, and a C program loads it"
cc -std=c11 -Wall -Wextra -Werror -shared -fPIC -Wl,--no-undefined -I"$work/prefix/include" \
    examples/plugin/signals.c -o "$work/libsignals.so"
cc -std=c11 -Wall -Wextra -Werror examples/plugin/main.c "${flags[@]}" -o "$work/main"
head -c 1000 /dev/zero >"$work/silence.pcm"
LD_LIBRARY_PATH=$libraries "$work/main" "$work/libsignals.so" "$work/silence.pcm" |
    grep '^5 clips of 100 samples$'

# Usage: refused MESSAGE CMAKE_OPTION...
refused() {
    if cmake -S . -B "$work/lacking" -G Ninja "${@:2}" >"$work/log" 2>&1 || ! grep "$1" "$work/log"; then
        cat "$work/log"
        exit 1
    fi
}

echo "A build that lacks a library names its package"
refused 'apt-get install libjpeg-dev libpng-dev$' -DCMAKE_DISABLE_FIND_PACKAGE_{JPEG,PNG}=ON
PKG_CONFIG_LIBDIR=$work PKG_CONFIG_PATH='' refused '^ *On Debian.*apt-get install libwebp-dev$' \
    -DCMAKE_DISABLE_FIND_PACKAGE_{JPEG,PNG}=OFF -DFEEDLINE_REQUIRE_ALL=ON
