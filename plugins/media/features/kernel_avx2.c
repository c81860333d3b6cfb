#define LANES 8
#define MEL_BLOCK mel_block_avx2
#include "features/kernel_loops.h"
