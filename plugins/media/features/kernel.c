/* The kernel for any CPU, which is SSE2 on x86-64 and NEON on Arm, and the choice of one. */
#define LANES 4
#define MEL_BLOCK mel_block_portable
#include "features/kernel_loops.h"

#include <stdlib.h>

mel_kernel *choose_mel_kernel(void) {
#ifdef __x86_64__
    const char *wanted = getenv("FEEDLINE_KERNELS");
    if (!(wanted && strcmp(wanted, "scalar") == 0) && __builtin_cpu_supports("avx2") &&
        __builtin_cpu_supports("fma"))
        return mel_block_avx2;
#endif
    return mel_block_portable;
}
