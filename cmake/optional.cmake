# Libraries that are used when present. Without one, its feature gives an error that names the
# package. Each has an option FEEDLINE_<NAME>, and defines FL_HAVE_<NAME>.
option(FEEDLINE_OPTIONAL "Use the optional libraries that are found" ON)
option(FEEDLINE_REQUIRE_ALL "Fail if an optional library that is switched on is not found" OFF)
find_package(PkgConfig)

# The arguments after Debian's `packages` are pkg-config's modules.
function(use_if_found name purpose packages)
  option(FEEDLINE_${name} "Build with ${purpose}, if the library is found" ${FEEDLINE_OPTIONAL})
  if(NOT FEEDLINE_${name})
    return()
  endif()
  if(PkgConfig_FOUND)
    pkg_check_modules(${name} IMPORTED_TARGET ${ARGN})
  else()
    set(packages "pkg-config ${packages}")
  endif()
  set(remedy "On Debian or Ubuntu: apt-get install ${packages}")
  if(${name}_FOUND)
    target_compile_definitions(feedline_objects PUBLIC FL_HAVE_${name})
    target_link_libraries(feedline_objects PUBLIC PkgConfig::${name})
  elseif(FEEDLINE_REQUIRE_ALL)
    message(FATAL_ERROR "This build would lack ${purpose}.\n  ${remedy}")
  else()
    message(STATUS "Building without ${purpose}. ${remedy}")
  endif()
endfunction()

use_if_found(WEBP "WebP" libwebp-dev libwebp libwebpdemux)
use_if_found(ISAL "the fast inflate for PNG" libisal-dev libisal)
# Folders are searched in the order of the modules. The wheel's own expat must be found first.
use_if_found(REMOTE "HTTP and S3" "libcurl4-openssl-dev libssl-dev libexpat1-dev"
             expat libcurl libssl libcrypto)
use_if_found(ZSTD "zstd" libzstd-dev libzstd)
use_if_found(JSON "JSON and COCO" libyajl-dev yajl)
