/* Seeded JPEG files, and the comparison of our decoder with libjpeg-turbo. Nothing here needs a
 * running cmocka test, so the fuzzer uses it too. All memory is in the arena. */
#ifndef TESTS_SUPPORT_JPEG_CASES_H
#define TESTS_SUPPORT_JPEG_CASES_H

#include "base/random.h"
#include "codec/jpeg/decoder.h"

typedef enum jpeg_sampling {
    SAMPLING_GREY,
    SAMPLING_444,
    SAMPLING_422,
    SAMPLING_420,
    SAMPLING_440,
    SAMPLINGS,
} jpeg_sampling;

typedef enum jpeg_tables {
    TABLES_STANDARD,
    TABLES_OPTIMISED,
    TABLES_SHARED, /* one pair for all components */
    TABLES_ODD,    /* a pair for each component, with random lengths and unused codes */
    TABLE_KINDS,
} jpeg_tables;

typedef struct jpeg_recipe {
    int32_t width, height;
    jpeg_sampling sampling;
    jpeg_tables tables;
    int quality;
    unsigned restart_mcus;
} jpeg_recipe;

/* Patches of flat colour, ramps and noise, compressed by libjpeg-turbo. */
fl_bytes jpeg_make_photo(jpeg_recipe recipe, fl_rng *rng, fl_arena *arena);
/* The same with white bars, each of `bar_rows` and as far apart, from the top on. */
fl_bytes jpeg_make_barred_photo(jpeg_recipe recipe, uint32_t bar_rows, fl_rng *rng,
                                fl_arena *arena);
/* A valid file that no encoder would write: random symbols in random tables, with runs past the end
 * of a block and values that overflow the IDCT. It ignores the quality. With TABLES_OPTIMISED its
 * tables have the shape of a photo's, though any symbol may be common. */
fl_bytes jpeg_make_crafted(jpeg_recipe recipe, fl_rng *rng, fl_arena *arena);

/* The whole image from libjpeg-turbo, with the accurate IDCT and fancy upsampling. */
typedef struct jpeg_reference {
    int32_t shrink;
    int32_t width, height, channels; /* once shrunk */
    const uint8_t *pixels;           /* interleaved; NULL after an error */
    bool has_bad_scan;               /* it warned about the entropy-coded data */
    bool is_our_kind; /* by its headers: one Huffman scan of grey or of our YCbCr samplings */
} jpeg_reference;
jpeg_reference jpeg_decode_reference(fl_bytes file, int32_t shrink, fl_arena *arena);

/* Whether this libjpeg-turbo treats an overflow in the IDCT as we do, which at full size its x86
 * SIMD code does.
 */
bool jpeg_reference_overflows_alike(int32_t shrink);

fl_rect jpeg_random_rect(int32_t width, int32_t height, fl_rng *rng);

/* A sink that compares what it gets with a rectangle of the reference. */
typedef struct jpeg_comparison {
    const jpeg_reference *reference;
    fl_rect rect;
    int32_t rows; /* so far, or -1 after a strip out of order */
    int64_t wrong_samples;
} jpeg_comparison;
fl_strip_sink jpeg_comparing_sink(jpeg_comparison *comparison);

#endif
