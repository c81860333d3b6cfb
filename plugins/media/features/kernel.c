/* The kernel for any CPU, which is SSE2 on x86-64 and NEON on Arm, and the choice of one. */
#define LANES 4
#define MEL_BLOCK mel_block_portable
#include "features/kernel_loops.h"

#include "common/cpu.h"

mel_kernel *choose_mel_kernel(void) {
#ifdef __x86_64__
    if (media_uses_avx2())
        return mel_block_avx2;
#endif
    return mel_block_portable;
}
