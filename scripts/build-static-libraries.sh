#!/bin/bash
# Usage: build-static-libraries.sh FOLDER SLIM_CURL
# Puts the libraries that the wheel links statically into FOLDER/lib, with their pkg-config files:
# expat, and libcurl unless SLIM_CURL is OFF. FOLDER/origins.txt says what each was made from, for
# their licences.
set -euo pipefail

folder=$(realpath -m "$1")
. "$(dirname "$0")/source-packages.sh"
wanted=$(dpkg-query --show libcurl4-openssl-dev libssl-dev libexpat1-dev && sha256sum <"$0")$2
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

# auditwheel counts on every system to have libexpat, which slim images do not.
copy_expat() {
    local archive
    archive=$(realpath "$(cc -print-file-name=libexpat.a)")
    cp "$archive" "$folder/lib"
    # It salts its hashes with this function, which would be all that needs glibc 2.36.
    cc -O2 -fPIC -fvisibility=hidden -xc -c - -o "$folder/salt.o" <<'END'
#include <sys/random.h>
void arc4random_buf(void *salt, size_t size) {
    (void)!getentropy(salt, size);
}
END
    ar rs "$folder/lib/libexpat.a" "$folder/salt.o"
    sed "s|^libdir=.*|libdir=$folder/lib|" "$(pkg-config --variable=pcfiledir expat)/expat.pc" \
        >"$folder/lib/pkgconfig/expat.pc"
    printf '%s\t%s\n' "$folder/lib/libexpat.a" "$archive" >>"$folder/origins.txt"
}

echo "Preparing the wheel's static libraries"
log_the_rest
[ "$2" = OFF ] || build_curl
copy_expat
echo "$wanted" >"$folder/built.txt"
