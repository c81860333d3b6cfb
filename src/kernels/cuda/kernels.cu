/* What NVRTC compiles. host.c is its counterpart. */
#include "kernels/cuda/decode.h"
#include "kernels/cuda/resize.h"
#include "kernels/cuda/unstuff.h"

static_assert(sizeof(fl_cuda_job) == FL_HOST_JOB_BYTES &&
                  sizeof(fl_cuda_batch) == FL_HOST_BATCH_BYTES,
              "the host lays them out otherwise");

#define DEFINE_KERNEL(name)                                                                        \
    extern "C" __global__ void __launch_bounds__(FL_CUDA_THREADS)                                  \
        feedline_##name(fl_cuda_launch launch) {                                                   \
        const fl_cuda_block block =                                                                \
            fl_cuda_block_at(launch, FL_CUDA_KERNEL_##name, blockIdx.x, blockIdx.y, gridDim.x);    \
        if (block.first_tile < block.tiles)                                                        \
            fl_cuda_##name(&block);                                                                \
    }

FL_CUDA_EACH_KERNEL(DEFINE_KERNEL)
