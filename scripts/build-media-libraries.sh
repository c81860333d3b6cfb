#!/bin/bash
# Usage: build-media-libraries.sh FOLDER
# Builds FFmpeg, libsndfile and soxr for the media wheel, from the distribution's source packages,
# as shared libraries in FOLDER/lib. FOLDER/origins.txt gives the source folder of each file.
set -euo pipefail

folder=$(realpath -m "$1")
root=$(realpath "$(dirname "$0")/..")
. "$root/scripts/source-packages.sh"

# Usage: allowed ARRAY
# The names that the plug-in accepts, joined by commas.
allowed() {
    sed -z "s/.* $1\[\] =\([^;]*\);.*/\1/" "$root/plugins/media/common/ffmpeg_io.c" | tr -d '{}" \n'
}
demuxers=$(allowed demuxers)
decoders=$(allowed decoders)
parsers=aac,ac3,av1,flac,h264,hevc,mpeg4video,mpegaudio,opus,vorbis,vp8,vp9

wanted=$(dpkg-query --show libavcodec-dev libdav1d-dev libsndfile1-dev libsoxr-dev &&
    sha256sum <"$0")$demuxers$decoders
[ "$(cat "$folder/built.txt" 2>/dev/null)" != "$wanted" ] || exit 0
rm -rf "$folder"
mkdir -p "$folder"

# Usage: record SOURCE_PACKAGE NAME_PATTERN
record() {
    find "$folder/lib" -type f -name "$2.so.*" -printf "%p\t$folder/$1\n" >>"$folder/origins.txt"
}

# The distribution's is under the GPL, and needs over 100 other libraries.
build_ffmpeg() (
    fetch_source ffmpeg libavcodec-dev
    cd "$folder/ffmpeg"
    # This function would be all that needs glibc 2.35.
    cc -O2 -fPIC -fvisibility=hidden -xc -c - -o hypot.o <<'END'
#include <math.h>
double hypot(double x, double y) {
    return (double)hypotl(x, y);
}
END
    # Its own locks need pthreads, though the plug-in starts no threads.
    ./configure --prefix="$folder" --cc="${CMAKE_C_COMPILER_LAUNCHER:-} gcc" \
        --extra-cflags="$HARDENING" --extra-ldsoflags="$PWD/hypot.o" \
        --disable-{autodetect,avdevice,avfilter,debug,doc,everything,network,programs,static,swscale} \
        --enable-{libdav1d,pthreads,shared,zlib} --enable-bsf=extract_extradata \
        --enable-demuxer="$demuxers" --enable-parser="$parsers" --enable-decoder="$decoders" |
        tee configure.txt
    grep -x 'License: LGPL version 2.1 or later' configure.txt
    # configure passes over a name that it does not know, or whose library it lacks.
    for name in $(sed 's/,\|$/_DEMUXER /g' <<<"$demuxers") $(sed 's/,\|$/_DECODER /g' <<<"$decoders"); do
        grep -qi "^#define CONFIG_$name 1" config*.h || { echo "FFmpeg lacks $name" && exit 1; }
    done
    make -j "${JOBS:-$(nproc)}" install-libs install-headers
    record ffmpeg 'lib[as][vw]*'
)

# Usage: build_with_cmake SOURCE_PACKAGE OPTION...
build_with_cmake() {
    CFLAGS=$HARDENING cmake -S "$folder/$1" -B "$folder/$1/objects" -G Ninja \
        -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=ON \
        -DCMAKE_C_FLAGS_RELEASE="-O2 -DNDEBUG" -DCMAKE_INSTALL_PREFIX="$folder" \
        -DCMAKE_INSTALL_LIBDIR=lib "${@:2}"
    cmake --build "$folder/$1/objects" --target install/strip
}

# The plug-in calls the decoders of FLAC, Vorbis, Opus and MP3 itself. Through libsndfile, they would
# bring their encoders.
build_sndfile() {
    fetch_source libsndfile libsndfile1-dev
    build_with_cmake libsndfile -DBUILD_{EXAMPLES,PROGRAMS,REGTEST,TESTING}=OFF \
        -DENABLE_{CPACK,EXTERNAL_LIBS,MPEG}=OFF -DINSTALL_MANPAGES=OFF
    record libsndfile libsndfile
}

# The distribution's would bring a second OpenMP runtime into a process with PyTorch.
build_soxr() {
    fetch_source libsoxr libsoxr-dev
    build_with_cmake libsoxr -DWITH_{LSR_BINDINGS,OPENMP}=OFF -DBUILD_{EXAMPLES,TESTS}=OFF
    record libsoxr libsoxr
}

echo "Building FFmpeg, libsndfile and soxr for the media wheel, which takes a few minutes"
log_the_rest
build_soxr
build_sndfile
build_ffmpeg
echo "$wanted" >"$folder/built.txt"
