/* Feedline's own decoder for 8-bit baseline JPEG, which decodes only what lies under a rectangle.
 * Its pixels are exactly libjpeg-turbo's, with the accurate IDCT and fancy upsampling.
 *
 * It never reports an error. It declines whatever it is not sure of, a failed allocation included,
 * and the caller then gives the file to libjpeg-turbo, whose verdict stands. Any thread; nothing
 * needs clean-up but the arena. That holds a copy of the scan, a ring of MCU rows, up to 100 kB of
 * coefficients, and on a first visit a few dozen bytes an MCU.
 *
 * Where a crafted file overflows the IDCT, libjpeg-turbo's variants disagree. This decoder gives
 * the same pixels on every CPU, and at full size those of libjpeg-turbo on x86-64. */
#ifndef FL_CODEC_JPEG_DECODER_H
#define FL_CODEC_JPEG_DECODER_H

#include "base/arena.h"
#include "cache/keyed.h"
#include "codec/jpeg/entries.h"
#include "data/pixels.h"

typedef struct fl_jpeg {
    int32_t width, height;
    int32_t channels; /* 1 for grey, or 3 */
    const struct fl_jpeg_frame *frame;
} fl_jpeg;

typedef enum fl_jpeg_visit {
    FL_JPEG_DECLINED,    /* the sink may have had some rows; start again from row 0 */
    FL_JPEG_FIRST_VISIT, /* the whole scan was walked and found clean */
    FL_JPEG_LATER_VISIT, /* stored entry points were used */
} fl_jpeg_visit;

/* The store of entry points in the cache folder. Open one for many files, and close it with
 * fl_keyed_close(). NULL, which keeps nothing, if there can be none. */
fl_keyed *fl_jpeg_open_store(void);

/* Reads the headers, or declines with false. `encoded` and `arena` must outlive `jpeg`. No byte
 * past `encoded` is read. */
bool fl_jpeg_open(fl_jpeg *jpeg, fl_bytes encoded, fl_arena *arena);

/* Sends `rect`, which is inside the image and not empty, to `sink` as planar strips: R, G and B, or
 * the grey plane three times. With a `shrink` of 2, 4 or 8 instead of 1, the image is first
 * DCT-scaled to ceil(size / shrink). It looks for entry points in `store`, which may be NULL, and
 * adds them to it. A file with an anomaly is declined for every rectangle. */
fl_jpeg_visit fl_jpeg_read(const fl_jpeg *jpeg, fl_rect rect, int32_t shrink, fl_keyed *store,
                           fl_strip_sink sink, fl_arena *arena);

/* Builds and stores the entry points, and decodes no pixel. FL_JPEG_LATER_VISIT means that they
 * were there already. It also declines a clean file that has no room for any, as one of a few
 * kilobytes has not, and every file if there is no store. */
fl_jpeg_visit fl_jpeg_index(const fl_jpeg *jpeg, fl_keyed *store, fl_arena *arena);

/* fl_jpeg_read() in two calls, for a caller that must know if the file decodes before it knows the
 * rectangle. The first gives the file's entry points, in `arena`. Unless it declines, the second
 * fails only if memory runs out, or if the store held a record that belongs to no such file. */
fl_jpeg_visit fl_jpeg_check(const fl_jpeg *jpeg, fl_keyed *store, fl_arena *arena,
                            fl_jpeg_entries *entries);
bool fl_jpeg_read_from(const fl_jpeg *jpeg, fl_jpeg_entries entries, fl_rect rect,
                       fl_strip_sink sink, fl_arena *arena);

#endif
