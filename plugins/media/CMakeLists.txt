# The audio and video plug-in. Of Feedline, it sees only the public headers.
option(FEEDLINE_MEDIA "Build the media plug-in, if its libraries are found" ${FEEDLINE_OPTIONAL})
if(FEEDLINE_MEDIA AND PkgConfig_FOUND)
  pkg_check_modules(MEDIA IMPORTED_TARGET GLOBAL libavformat>=59.27 libavcodec libavutil
                    flac libmpg123 ogg opus sndfile soxr vorbis)
endif()
if(NOT FEEDLINE_MEDIA OR NOT MEDIA_FOUND)
  set(remedy "It needs FFmpeg 5.1 or later. On Debian or Ubuntu: apt-get install pkg-config"
             "libavformat-dev libflac-dev libmpg123-dev libopus-dev libsndfile1-dev libsoxr-dev"
             "libvorbis-dev")
  list(JOIN remedy " " remedy)
  if(SKBUILD_PROJECT_NAME STREQUAL "feedline_media")
    message(FATAL_ERROR "The media plug-in lacks a library. ${remedy}")
  endif()
  add_custom_target(feedline_media VERBATIM
                    COMMAND ${CMAKE_COMMAND} -E echo "Building without audio and video. ${remedy}")
  return()
endif()

file(GLOB_RECURSE media_sources CONFIGURE_DEPENDS *.c)
list(FILTER media_sources EXCLUDE REGEX "/CMakeFiles/") # pip may build below python/
file(GLOB_RECURSE avx2_sources CONFIGURE_DEPENDS *_avx2.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
elseif(avx2_sources)
  list(REMOVE_ITEM media_sources ${avx2_sources})
endif()

add_library(media_objects OBJECT ${media_sources})
target_include_directories(media_objects PUBLIC . ../../include)
target_compile_definitions(media_objects PUBLIC _GNU_SOURCE)
target_link_libraries(media_objects PUBLIC PkgConfig::MEDIA Threads::Threads m)

add_library(feedline_media MODULE)
target_link_libraries(feedline_media PRIVATE media_objects)
set_target_properties(feedline_media PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
install(TARGETS feedline_media DESTINATION feedline_media COMPONENT media EXCLUDE_FROM_ALL)
