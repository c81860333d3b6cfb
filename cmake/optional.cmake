# Libraries that are used when present. Without one, its feature gives an error that names the
# package. Each has an option FEEDLINE_<NAME>, and defines FL_HAVE_<NAME>.
option(FEEDLINE_OPTIONAL "Use the optional libraries that are found" ON)
find_package(PkgConfig)

function(use_if_found name purpose)
  option(FEEDLINE_${name} "${purpose}, if the library is found" ${FEEDLINE_OPTIONAL})
  if(FEEDLINE_${name} AND PkgConfig_FOUND)
    pkg_check_modules(${name} IMPORTED_TARGET ${ARGN})
    if(${name}_FOUND)
      target_compile_definitions(feedline_objects PUBLIC FL_HAVE_${name})
      target_link_libraries(feedline_objects PUBLIC PkgConfig::${name})
    endif()
  endif()
endfunction()

use_if_found(WEBP "Decode WebP" libwebp libwebpdemux)
use_if_found(REMOTE "Read HTTP and S3" libcurl libcrypto expat)
use_if_found(ZSTD "Read zstd" libzstd)
use_if_found(JSON "Read JSON" yajl)
