/* Decodes an image in memory. The decoder is chosen by content. Any thread; nothing needs clean-up
 * but the arena. Messages give the cause alone, as the caller knows the file's name.
 *
 * Whether a file fails never depends on the rectangle that is asked for, or on any cache. */
#ifndef FL_CODEC_IMAGE_H
#define FL_CODEC_IMAGE_H

#include "base/arena.h"
#include "cache/keyed.h"
#include "codec/exif.h"
#include "data/pixels.h"

#include <feedline/feedline.h>

typedef enum fl_color_mode {
    FL_COLOR_RGB,       /* Pillow's convert("RGB") */
    FL_COLOR_GRAY,      /* Pillow's convert("L") */
    FL_COLOR_UNCHANGED, /* the file's own channels; a palette image gives its indices */
} fl_color_mode;

typedef struct fl_decode_options {
    fl_color_mode mode;
    bool apply_exif_orientation;
    bool holds_labels;      /* the fallback decoder then leaves grey of few bits unstretched */
    fl_keyed *entry_points; /* from fl_jpeg_open_store(), to read and add to; or NULL */
} fl_decode_options;

/* Which way an image was decoded. All give the same pixels. */
typedef enum fl_decode_route {
    FL_ROUTE_LIBRARY,      /* libjpeg-turbo, or a PNG or WebP that can have no record */
    FL_ROUTE_FALLBACK,     /* the fallback decoder */
    FL_ROUTE_FIRST_VISIT,  /* a decoder that keeps records, and had none for the file */
    FL_ROUTE_ENTRY_POINTS, /* from a record: a JPEG's entry points, or a verdict (verdict.h) */
    FL_ROUTE_COUNT,
} fl_decode_route;

typedef struct fl_image fl_image;

/* As fl_image_read(). */
typedef fl_status fl_image_reader(fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                                  fl_arena *arena, fl_error *err);

struct fl_image {
    int32_t width, height, channels; /* after the mode and the orientation */
    fl_dtype dtype; /* FL_UINT8, but for wider grey in FL_COLOR_UNCHANGED, which sets `pixels` */
    /* The whole image, packed and interleaved, if it was decoded at once. Otherwise NULL,
     * and fl_image_read() decodes what is asked for. */
    const void *pixels;
    fl_orientation orientation;         /* that is applied, if it has no `pixels` */
    fl_orientation ignored_orientation; /* that would turn it, had the options said so; or 0 */
    bool can_shrink;                    /* fl_image_read() takes a `shrink` other than 1 */
    fl_image_reader *read;
    void *decoder;
    fl_decode_route route; /* final once `pixels` is set, or fl_image_read() has returned */
};

/* Refuses an image past FL_MAX_PIXELS before allocating for it. `encoded` and `arena` must outlive
 * the image. No byte past `encoded` is read. */
fl_status fl_image_open(fl_image *image, fl_bytes encoded, const fl_decode_options *options,
                        fl_arena *arena, fl_error *err);

/* Sets only the width and the height that fl_image_open() would, from the start of a file. It gives
 * FL_PENDING if it needs all of it. It decodes only what the fallback decoder must, so a file that
 * passes may still fail later. */
fl_status fl_image_measure(fl_image *image, fl_bytes start, bool is_whole,
                           const fl_decode_options *options, fl_arena *arena, fl_error *err);

/* For an image with no `pixels`: sends the rows of `rect` to `sink`. With a `shrink` of 2, 4 or 8,
 * the image is DCT-scaled to ceil(size / shrink), and `rect` lies in that. Otherwise it is 1.
 * Damage past the header shows only here, so call it even if no pixel is needed. `rect` is not
 * empty. After a failure, the rows that were sent mean nothing. */
fl_status fl_image_read(fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                        fl_arena *arena, fl_error *err);

/* Only builds and stores a file's record. It gives FL_ROUTE_FIRST_VISIT if it built one,
 * FL_ROUTE_ENTRY_POINTS if one was there, and FL_ROUTE_LIBRARY if the file can have none. A file
 * that cannot be indexed gets its error when it is decoded. */
fl_decode_route fl_image_index(fl_bytes encoded, fl_keyed *entry_points, fl_arena *arena);

/* Decodes what the library cannot. It fills in the size, the type and the
 * pixels, with those in `arena`, and honours the options and FL_MAX_PIXELS. It runs on many threads
 * at once. */
typedef fl_status (*fl_fallback_decoder)(fl_image *image, fl_bytes encoded,
                                         const fl_decode_options *options, fl_arena *arena,
                                         fl_error *err);
void fl_set_fallback_decoder(fl_fallback_decoder decoder);

#endif
