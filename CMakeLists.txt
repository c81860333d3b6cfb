cmake_minimum_required(VERSION 3.22)
# The one place that holds the version: the library and the Python package both take it from here.
project(feedline VERSION 0.1.0 LANGUAGES C DESCRIPTION "A data loader for machine-learning training")

option(FEEDLINE_PYTHON "Build the Python extension module" OFF)
option(FEEDLINE_TESTS "Build the C tests" OFF)
option(FEEDLINE_FUZZ "Build the libFuzzer harnesses (needs Clang)" OFF)
option(FEEDLINE_BENCHMARKS "Build the C benchmarks" OFF)
option(FEEDLINE_WERROR "Treat warnings as errors" OFF)
set(FEEDLINE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")
set(FEEDLINE_SANITIZE_LEVEL 1 CACHE STRING "The optimisation level of a build with sanitizers")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction into fused multiply-adds would make random draws and pixels depend on the CPU.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla -ffp-contract=off)
if(FEEDLINE_WERROR)
  add_compile_options(-Werror)
endif()
if(FEEDLINE_FUZZ)
  if(NOT CMAKE_C_COMPILER_ID MATCHES "Clang")
    message(FATAL_ERROR "FEEDLINE_FUZZ needs Clang: configure a new folder with -DCMAKE_C_COMPILER=clang")
  endif()
  add_compile_options(-fsanitize=fuzzer-no-link)
  if(NOT FEEDLINE_SANITIZE)
    set(FEEDLINE_SANITIZE address,undefined)
  endif()
endif()
if(FEEDLINE_SANITIZE)
  add_compile_options(-fsanitize=${FEEDLINE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g1 -O${FEEDLINE_SANITIZE_LEVEL} -UNDEBUG)
  add_link_options(-fsanitize=${FEEDLINE_SANITIZE})
endif()

if(FEEDLINE_SANITIZE OR CMAKE_BUILD_TYPE STREQUAL "Debug")
  set(is_for_debugging ON)
endif()
option(FEEDLINE_LOCK_CHECKS "Assert that nothing slow happens under a lock" ${is_for_debugging})

include(cmake/required.cmake)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.c)
file(GLOB_RECURSE x86_sources CONFIGURE_DEPENDS src/kernels/x86/*.c)
file(GLOB_RECURSE arm_sources CONFIGURE_DEPENDS src/kernels/arm/*.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_property(SOURCE ${x86_sources} PROPERTY COMPILE_OPTIONS
               -mavx2 -mfma -mf16c -mbmi -mbmi2 -mlzcnt -mmovbe)
  file(GLOB_RECURSE avx512_sources CONFIGURE_DEPENDS src/kernels/x86/*_avx512.c)
  set_property(SOURCE ${avx512_sources} APPEND PROPERTY COMPILE_OPTIONS -mavx512f -mavx512cd
               -mavx512bw -mavx512dq -mavx512vl -mavx512vbmi -mavx512vbmi2 -mavx512vnni)
elseif(x86_sources)
  list(REMOVE_ITEM sources ${x86_sources})
endif()
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND arm_sources)
  list(REMOVE_ITEM sources ${arm_sources})
endif()

# The whole library with its private headers, for the shared library, the module and the tests.
add_library(feedline_objects OBJECT ${sources})
target_include_directories(feedline_objects PUBLIC include src)
target_compile_definitions(feedline_objects PUBLIC _GNU_SOURCE _FILE_OFFSET_BITS=64
                           PRIVATE FL_VERSION_TEXT="${PROJECT_VERSION}")
target_link_libraries(feedline_objects PUBLIC Threads::Threads JPEG::JPEG PNG::PNG ZLIB::ZLIB m
                      ${CMAKE_DL_LIBS})
include(cmake/optional.cmake)
include(cmake/cuda_sources.cmake)
if(FEEDLINE_LOCK_CHECKS)
  include(cmake/lock_checks.cmake)
endif()

add_library(feedline SHARED)
target_link_libraries(feedline PRIVATE feedline_objects)
set_target_properties(feedline PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
add_library(feedline::feedline ALIAS feedline)
include(cmake/install.cmake)

if(FEEDLINE_PYTHON)
  file(GLOB binding_sources CONFIGURE_DEPENDS bindings/python/*.c)
  Python_add_library(_core MODULE USE_SABI 3.11 WITH_SOABI ${binding_sources})
  target_link_libraries(_core PRIVATE feedline_objects)
  # Were the C API exported from here too, a libfeedline in the same process could take its calls.
  set(exports ${PROJECT_SOURCE_DIR}/cmake/module.map)
  target_link_options(_core PRIVATE "$<$<PLATFORM_ID:Linux>:LINKER:--version-script=${exports}>")
  set_target_properties(_core PROPERTIES LINK_DEPENDS ${exports})
  install(TARGETS _core DESTINATION feedline COMPONENT python)
  install(DIRECTORY include DESTINATION feedline COMPONENT python) # for plug-ins
endif()

add_subdirectory(plugins/media)

if(FEEDLINE_TESTS OR FEEDLINE_FUZZ)
  find_library(CMOCKA cmocka REQUIRED)
  find_path(CMOCKA_INCLUDE cmocka.h REQUIRED)
  file(GLOB support_sources CONFIGURE_DEPENDS tests/c/support/*.c)
  add_library(test_support STATIC ${support_sources})
  target_include_directories(test_support PUBLIC tests/c)
  target_include_directories(test_support SYSTEM PUBLIC ${CMOCKA_INCLUDE})
  target_compile_definitions(test_support PUBLIC $<$<BOOL:${CMAKE_CROSSCOMPILING}>:FL_EMULATED>)
  target_link_libraries(test_support PUBLIC feedline_objects ${CMOCKA})
  # Each program holds the whole library, which these linkers link four times as fast. With the
  # runtime of Clang's ASan, gold prints hundreds of warnings.
  set(linker gold)
  if(CMAKE_C_COMPILER_ID MATCHES "Clang")
    set(linker lld)
  endif()
  include(CheckLinkerFlag)
  check_linker_flag(C -fuse-ld=${linker} HAS_FAST_LINKER)
  target_link_options(test_support INTERFACE $<$<BOOL:${HAS_FAST_LINKER}>:-fuse-ld=${linker}>)
endif()

# Makes a program of each matching file, named after it, that may use the private headers. One
# named test_media_* or fuzz_media_* may also use the plug-in's, and load it from MEDIA_PLUGIN.
function(add_programs pattern names_variable)
  file(GLOB_RECURSE programs CONFIGURE_DEPENDS ${pattern})
  set(names "")
  foreach(source ${programs})
    get_filename_component(name ${source} NAME_WE)
    string(REGEX MATCH "^[a-z]+_media_" is_of_media ${name})
    if(is_of_media AND NOT TARGET media_objects)
      continue()
    endif()
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE feedline_objects ${ARGN})
    if(is_of_media)
      target_link_libraries(${name} PRIVATE media_objects)
      target_compile_definitions(${name} PRIVATE MEDIA_PLUGIN="$<TARGET_FILE:feedline_media>")
      add_dependencies(${name} feedline_media)
    endif()
    list(APPEND names ${name})
  endforeach()
  set(${names_variable} ${names} PARENT_SCOPE)
endfunction()

if(FEEDLINE_TESTS)
  enable_testing()
  add_programs(tests/c/test_*.c tests test_support)
  foreach(name ${tests})
    add_test(NAME ${name} COMMAND ${name})
    # No test may touch the cache of the person who runs it.
    set_tests_properties(${name} PROPERTIES TIMEOUT 600
                         ENVIRONMENT FEEDLINE_CACHE_DIR=${PROJECT_BINARY_DIR}/cache)
  endforeach()
endif()

if(FEEDLINE_FUZZ)
  add_programs(tests/fuzz/fuzz_*.c fuzzers test_support -fsanitize=fuzzer)
endif()

if(FEEDLINE_BENCHMARKS)
  add_programs(benchmarks/c/*.c benchmarks)
endif()
