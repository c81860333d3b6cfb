/* What the dispatch in image.c and the formats know of each other. */
#ifndef FL_CODEC_FORMAT_H
#define FL_CODEC_FORMAT_H

#include "base/error.h"
#include "codec/image.h"

#include <inttypes.h>
#include <string.h>

/* As fl_image_open(), for a file that has the format's signature. `image` starts zeroed. After
 * FL_ERR_UNSUPPORTED or FL_ERR_CORRUPT, the fallback decoder gets its turn. A format that can
 * come only near Pillow's pixels gives it the first turn, by succeeding with FL_ROUTE_FALLBACK. */
typedef fl_status fl_format_open(fl_image *image, fl_bytes encoded,
                                 const fl_decode_options *options, fl_arena *arena, fl_error *err);
fl_format_open fl_open_jpeg, fl_open_png, fl_open_webp;

/* Sets the width and the height. It is false if `start` does not tell them, for whatever reason. */
typedef bool fl_format_measure(fl_image *image, fl_bytes start, bool is_whole,
                               const fl_decode_options *options, fl_arena *arena);
fl_format_measure fl_measure_jpeg, fl_measure_png, fl_measure_webp;

/* As fl_image_index(). */
fl_decode_route fl_index_jpeg(fl_bytes encoded, fl_keyed *entry_points, fl_arena *arena);

static inline fl_status fl_check_image_size(int64_t width, int64_t height, fl_error *err) {
    if (width < 1 || height < 1)
        return fl_fail(err, FL_ERR_CORRUPT, "the header gives a size of %" PRId64 " x %" PRId64,
                       width, height);
    if (width > FL_MAX_PIXELS / height)
        return fl_fail(err, FL_ERR_LIMIT,
                       "the image is %" PRId64 " x %" PRId64 ", past the limit of %" PRId64
                       " pixels",
                       width, height, FL_MAX_PIXELS);
    return FL_OK;
}

#define fl_fail_truncated(err, format_name)                                                        \
    fl_fail((err), FL_ERR_CORRUPT, "the %s file is truncated; was the copy cut short?",            \
            (format_name))

/* A string literal, which may hold zero bytes, as an fl_bytes initializer and as a value. */
#define FL_LITERAL_INIT(text)                                                                      \
    { (const uint8_t *)(text), sizeof(text) - 1 }
#define FL_LITERAL(text) ((fl_bytes)FL_LITERAL_INIT(text))

static inline bool fl_bytes_hold(fl_bytes bytes, size_t offset, fl_bytes part) {
    return offset <= bytes.size && part.size <= bytes.size - offset &&
           (part.size == 0 || memcmp(bytes.data + offset, part.data, part.size) == 0);
}

/* Moves past `prefix`, if `bytes` starts with it. */
static inline bool fl_bytes_take(fl_bytes *bytes, fl_bytes prefix) {
    if (!fl_bytes_hold(*bytes, 0, prefix))
        return false;
    *bytes = (fl_bytes){bytes->data + prefix.size, bytes->size - prefix.size};
    return true;
}

static inline uint64_t fl_read_big_endian(const uint8_t *bytes, size_t size_bytes) {
    uint64_t value = 0;
    for (size_t i = 0; i < size_bytes; i++)
        value = value << 8 | bytes[i];
    return value;
}

#endif
