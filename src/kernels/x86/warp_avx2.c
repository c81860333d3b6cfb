/* The same loops, under this folder's compiler flags. */
#include "kernels/warp_loops.h"

const fl_warp_kernel fl_warp_kernels_avx2[] = FL_WARP_LOOPS;
