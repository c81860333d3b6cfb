/* The kernels, compiled for the host. */
#ifndef FL_KERNELS_CUDA_HOST_H
#define FL_KERNELS_CUDA_HOST_H

#include "kernels/cuda/layout.h"

/* One launch: a row of `blocks` for each of `images`. */
typedef struct fl_cuda_grid {
    int kernel;
    uint32_t blocks, images;
    fl_cuda_launch launch;
} fl_cuda_grid;

/* Runs the blocks, and the threads of each, in an order that follows from `seed`. The result may
 * not depend on it. */
void fl_cuda_run_on_host(const fl_cuda_grid *grid, uint64_t seed);

#endif
