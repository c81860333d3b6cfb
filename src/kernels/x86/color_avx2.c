/* The same loops, under this folder's compiler flags. */
#include "kernels/color_loops.h"

const fl_color_kernels fl_color_kernels_avx2 = FL_COLOR_LOOPS;
