#!/bin/bash
# Usage: build-static-libraries.sh FOLDER SLIM_CURL
# Puts the libraries that the wheel links statically into FOLDER/lib, with their pkg-config files:
# expat, and unless SLIM_CURL is OFF, libcurl and those whose shared builds need a recent glibc.
# FOLDER/origins.txt says what each was made from, for their licences.
set -euo pipefail

folder=$(realpath -m "$1")
. "$(dirname "$0")/source-packages.sh"
wanted=$(dpkg-query --show lib{curl4-openssl,ssl,expat1,png,webp,zstd}-dev && sha256sum <"$0")$2
[ "$(cat "$folder/built.txt" 2>/dev/null)" != "$wanted" ] || exit 0
rm -rf "${folder:?}"/{built.txt,origins.txt,apt,curl,objects,include,lib}
mkdir -p "$folder/lib/pkgconfig"

# The distribution's libcurl needs over 20 libraries for protocols that Feedline never speaks,
# several of them under the LGPL. This builds its source again, for HTTP and HTTPS alone.
# Feedline finds the certificates itself, and asks for no compressed replies.
build_curl() {
    fetch_source curl libcurl4-openssl-dev
    CFLAGS="-O2 -DNDEBUG $HARDENING" \
        env -u CMAKE_C_COMPILER_LAUNCHER cmake -S "$folder/curl" -B "$folder/objects" -G Ninja \
        -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DCMAKE_BUILD_TYPE=None -DBUILD_SHARED_LIBS=OFF \
        -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DCMAKE_INSTALL_PREFIX="$folder" \
        -DCMAKE_INSTALL_LIBDIR=lib -DHTTP_ONLY=ON -DCURL_USE_OPENSSL=ON -DCURL_CA_{BUNDLE,PATH}=none \
        -DBUILD_{CURL_EXE,EXAMPLES,LIBCURL_DOCS,MISC_DOCS,TESTING}=OFF -DENABLE_CURL_MANUAL=OFF \
        -DCURL_{BROTLI,ZLIB,ZSTD}=OFF -DCURL_USE_{GSSAPI,LIBPSL,LIBSSH,LIBSSH2}=OFF \
        -DUSE_{LIBIDN2,LIBRTMP,NGHTTP2}=OFF -DCURL_DISABLE_{ALTSVC,COOKIES,DOH,HSTS,NETRC,NTLM}=ON
    cmake --build "$folder/objects" --target install
    # Versions differ in what they list here, from too little to libgcc_s.
    sed -i 's/^Libs:.*/Libs: -L${libdir} -lcurl -lssl -lcrypto/' "$folder/lib/pkgconfig/libcurl.pc"
    printf '%s\t%s\n' "$folder/lib/libcurl.a" "$folder/curl" >>"$folder/origins.txt"
}

# Usage: copy_archive LIBRARY PKG_CONFIG_MODULE
copy_archive() {
    local archive
    archive=$(realpath "$(cc -print-file-name="$1.a")")
    cp "$archive" "$folder/lib/$1.a"
    sed "s|^libdir=.*|libdir=$folder/lib|" "$(pkg-config --variable=pcfiledir "$2")/$2.pc" \
        >"$folder/lib/pkgconfig/$2.pc"
    printf '%s\t%s\n' "$folder/lib/$1.a" "$archive" >>"$folder/origins.txt"
}

# Usage: add_source LIBRARY <C_SOURCE
add_source() {
    cc -O2 -fPIC -fvisibility=hidden -xc -c - -o "$folder/added.o"
    ar rs "$folder/lib/$1.a" "$folder/added.o"
}

# auditwheel counts on every system to have libexpat, which slim images do not.
copy_expat() {
    copy_archive libexpat expat
    # It salts its hashes with this function, which only glibc 2.36 and later have.
    add_source libexpat <<'END'
#include <sys/random.h>
void arc4random_buf(void *salt, size_t size) {
    (void)!getentropy(salt, size);
}
END
}

# The archive is built for programs. A shared library cannot reach glibc's stderr as it does.
copy_png() {
    copy_archive libpng16 libpng16
    ln -s libpng16.a "$folder/lib/libpng.a"
    objcopy --redefine-sym stderr=own_stderr "$folder/lib/libpng16.a"
    add_source libpng16 <<'END'
#include <stdio.h>
FILE *own_stderr;
__attribute__((constructor)) static void copy_stderr(void) {
    own_stderr = stderr;
}
END
}

echo "Preparing the wheel's static libraries"
log_the_rest
copy_expat
# The distribution's libcurl would bring a second copy of OpenSSL and of zstd.
if [ "$2" != OFF ]; then
    build_curl
    copy_png
    for library in lib{crypto,ssl,webp,webpdemux,zstd}; do
        copy_archive "$library" "$library"
    done
fi
echo "$wanted" >"$folder/built.txt"
