/* The same loops, under this folder's compiler flags. */
#include "kernels/warp_loops.h"

void fl_warp_nearest_avx2(const fl_warp_run *run) {
    warp_nearest(run);
}

void fl_warp_bilinear_avx2(const fl_warp_run *run) {
    warp_bilinear(run);
}
