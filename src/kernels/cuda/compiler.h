/* Compiles the kernels with NVRTC. Any thread. */
#ifndef FL_KERNELS_CUDA_COMPILER_H
#define FL_KERNELS_CUDA_COMPILER_H

#include "base/arena.h"
#include "base/error.h"

typedef struct fl_cuda_program {
    fl_bytes image;  /* what the driver loads */
    const char *ptx; /* the image itself, for a device that this NVRTC does not know */
    const char *log; /* warnings, which include any use of local memory */
} fl_cuda_program;

/* `capability` is as 90 for an H100. The results are in `arena`. */
fl_status fl_cuda_compile(const char *nvrtc_path, int capability, fl_arena *arena,
                          fl_cuda_program *out, fl_error *err);

#endif
