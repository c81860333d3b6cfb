/* The same loops, under this folder's compiler flags. */
#include "kernels/blur_loops.h"

const fl_blur_kernels fl_blur_kernels_avx2 = FL_BLUR_LOOPS;
