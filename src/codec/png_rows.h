/* Decodes a rectangle of a PNG file that is not interlaced. Failures are FL_ERR_CORRUPT or
 * FL_ERR_MEMORY, with no message. */
#ifndef FL_CODEC_PNG_ROWS_H
#define FL_CODEC_PNG_ROWS_H

#include "codec/raster.h"

typedef struct fl_png_rows {
    fl_bytes chunks;  /* from the first IDAT chunk to the file's end */
    fl_raster stored; /* with no pixels; its kind says what is made of the samples */
    int32_t samples;  /* in a pixel */
    int32_t bits;     /* in a sample */
    /* The rows that are inflated so far, still with their filters. */
    const uint8_t *filtered;
    int32_t filtered_rows;
} fl_png_rows;

/* Inflates every row, and succeeds only if nothing in the stream is unusual. */
fl_status fl_png_check_rows(fl_png_rows *rows, fl_arena *arena);

/* Sends `rect` of the stored image in interleaved strips, as pixels of its kind. The file has
 * passed the check, on this visit or another. FL_STRIP_SLACK_BYTES are readable after each row. */
fl_status fl_png_read_rows(fl_png_rows *rows, fl_rect rect, fl_strip_sink sink, fl_arena *arena);

#endif
