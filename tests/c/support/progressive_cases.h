/* Seeded progressive JPEG files. As with jpeg_cases.h, the fuzzer uses this too. */
#ifndef TESTS_SUPPORT_PROGRESSIVE_CASES_H
#define TESTS_SUPPORT_PROGRESSIVE_CASES_H

#include "support/jpeg_cases.h"

typedef enum scan_script {
    SCRIPT_LIBJPEG,
    SCRIPT_MOZJPEG,    /* a DC scan for each component, and little refinement */
    SCRIPT_RANDOM,     /* any bands, depths, interleaving and order */
    SCRIPT_UNFINISHED, /* likewise, but high frequencies lack bits or are never sent */
    SCRIPT_KINDS,
} scan_script;

/* The coefficients of a baseline file, written again by libjpeg-turbo as `jpegtran` would. Half of
 * the files have restart markers, and in some the interval changes from scan to scan. */
fl_bytes progressive_transcode(fl_bytes baseline, scan_script kind, fl_rng *rng, fl_arena *arena);

/* A photo of any sampling and quality. */
fl_bytes progressive_make_photo(int32_t width, int32_t height, fl_rng *rng, fl_arena *arena);

#endif
