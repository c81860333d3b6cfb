#include "kernels/color_loops.h"

const fl_color_kernels *fl_color_kernels_for(fl_isa isa) {
    /* NEON is part of every 64-bit Arm, so there this build is vectorised already. */
    static const fl_color_kernels portable = FL_COLOR_LOOPS;
#if defined(__x86_64__)
    if (fl_isa_has_avx2(isa))
        return &fl_color_kernels_avx2;
#else
    (void)isa;
#endif
    return &portable;
}
