/* The same loops, under this folder's compiler flags. */
#include "kernels/warp_exact_loops.h"

const fl_warp_kernel fl_warp_kernels_avx2[] = FL_WARP_LOOPS;
const fl_warp_kernel fl_exact_warp_kernels_avx2[] = FL_EXACT_WARP_LOOPS;
