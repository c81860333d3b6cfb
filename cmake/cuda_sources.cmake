# The library carries the text of its CUDA kernels, for NVRTC to compile where they are to run.
set(names "")
set(texts "")
foreach(file kernels.cu color.h decode.h dialect.h huffman.h idct.h layout.h resize.h unstuff.h)
  set(path ${PROJECT_SOURCE_DIR}/src/kernels/cuda/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} digits HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" text ${digits})
  string(APPEND names "    \"kernels/cuda/${file}\",\n")
  string(APPEND texts "    \"${text}\",\n")
endforeach()
file(CONFIGURE OUTPUT generated/cuda_sources.h CONTENT [[
static const char *const source_names[] = {
@names@};
static const char *const source_texts[] = {
@texts@};
]] @ONLY)
set_source_files_properties(src/kernels/cuda/compiler.c PROPERTIES
  INCLUDE_DIRECTORIES ${PROJECT_BINARY_DIR}/generated)
