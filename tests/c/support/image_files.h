/* Encodes test images in memory. Everything that is returned lives in `arena`. */
#ifndef TESTS_SUPPORT_IMAGE_FILES_H
#define TESTS_SUPPORT_IMAGE_FILES_H

#include "base/arena.h"

typedef struct jpeg_file_spec {
    int width, height, channels; /* 4 channels are stored as YCCK */
    int h_samples, v_samples;    /* of the first component, for one of each other; 0 means 1 */
    bool is_progressive, is_arithmetic;
    int restart_mcus;
    fl_bytes app1;
} jpeg_file_spec;

/* The pixels are noise, so that a wrong neighbour shows. */
fl_bytes make_jpeg_file(const jpeg_file_spec *spec, fl_arena *arena);

typedef struct png_file_spec {
    int width, height, bits, color_type;
    bool is_interlaced;
    const uint8_t *samples;      /* a byte each, or two at 16 bits with the high one first */
    const char *text_key, *text; /* a deflated text chunk after the pixels, or NULL */
} png_file_spec;

/* Colour i of a palette is (i, 255 - i, i ^ 85), and colour 0 is transparent. */
fl_bytes make_png_file(const png_file_spec *spec, fl_arena *arena);

uint8_t *make_noise(size_t size_bytes, fl_arena *arena);

/* A copy of `file` with `removed_bytes` at `offset` replaced by `added`. */
fl_bytes splice_file(fl_bytes file, size_t offset, size_t removed_bytes, fl_bytes added,
                     fl_arena *arena);

#endif
