#include "kernels/cuda/host.h"

#include "base/random.h"
#include "kernels/cuda/decode.h"
#include "kernels/cuda/resize.h"
#include "kernels/cuda/unstuff.h"

#define FUNCTION(name) fl_cuda_##name,

void fl_cuda_run_on_host(const fl_cuda_grid *grid, uint64_t seed) {
    static void (*const kernels[])(const fl_cuda_block *) = {FL_CUDA_EACH_KERNEL(FUNCTION)};
    uint8_t order[FL_CUDA_THREADS];
    for (uint64_t i = 0; i < FL_CUDA_THREADS; i++)
        order[i] = (uint8_t)fl_permute(seed, FL_CUDA_THREADS, i);
    uint64_t count = (uint64_t)grid->blocks * grid->images;
    for (uint64_t i = 0; i < count; i++) {
        uint64_t at = fl_permute(seed, count, i);
        fl_cuda_block block =
            fl_cuda_block_at(grid->launch, grid->kernel, (uint32_t)(at % grid->blocks),
                             (uint32_t)(at / grid->blocks), grid->blocks);
        block.order = order;
        if (block.first_tile < block.tiles)
            kernels[grid->kernel](&block);
    }
}
