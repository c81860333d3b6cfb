# The audio and video plug-in. Of Feedline, it sees only the public headers.
option(FEEDLINE_MEDIA "Build the media plug-in, if its libraries are found" ${FEEDLINE_OPTIONAL})
if(FEEDLINE_MEDIA AND PkgConfig_FOUND)
  pkg_check_modules(MEDIA IMPORTED_TARGET GLOBAL libavformat libavcodec libavutil
                    flac libmpg123 ogg vorbis opus sndfile soxr)
endif()
if(NOT FEEDLINE_MEDIA OR NOT MEDIA_FOUND)
  return()
endif()

file(GLOB_RECURSE media_sources CONFIGURE_DEPENDS *.c)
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
