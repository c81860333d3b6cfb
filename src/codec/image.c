#include "codec/image.h"

#include "codec/format.h"
#include "codec/sniff.h"
#include "codec/verdict.h"

#include <assert.h>

typedef struct format {
    fl_bytes signature;
    size_t offset;
    fl_format_open *open;
    fl_format_measure *measure;
} format;

static const format FORMATS[] = {
    {FL_LITERAL_INIT("\xff\xd8\xff"), 0, fl_open_jpeg, fl_measure_jpeg},
    {FL_LITERAL_INIT("\x89PNG\r\n\x1a\n"), 0, fl_open_png, fl_measure_png},
    {FL_LITERAL_INIT("WEBPVP8"), 8, fl_open_webp, fl_measure_webp},
};

static _Atomic(fl_fallback_decoder) fallback_decoder;

void fl_set_fallback_decoder(fl_fallback_decoder decoder) {
    atomic_store(&fallback_decoder, decoder);
}

static const format *find_format(fl_bytes encoded) {
    for (size_t i = 0; i < FL_COUNT(FORMATS); i++)
        if (fl_bytes_hold(encoded, FORMATS[i].offset, FORMATS[i].signature))
            return &FORMATS[i];
    return NULL;
}

static fl_status fail_unknown_format(fl_bytes encoded, fl_error *err) {
    const char *name = fl_sniff_other_image(encoded);
    if (name)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "%s images are decoded through Pillow, from Python; the C library reads "
                       "JPEG, PNG and WebP",
                       name);
    return fl_fail(err, FL_ERR_UNSUPPORTED, "the file is not a JPEG, PNG or WebP image");
}

/* `status`, `image` and `err` are the library's own result, which the fallback may improve on. */
static fl_status try_fallback(fl_status status, bool is_known_format, fl_image *image,
                              fl_bytes encoded, const fl_decode_options *options, fl_arena *arena,
                              fl_error *err) {
    image->route = FL_ROUTE_LIBRARY;
    fl_fallback_decoder fallback = atomic_load(&fallback_decoder);
    if (!fallback)
        return status;
    fl_image decoded = {0};
    fl_error cause = {0};
    /* Its formats are hardly compressed, and it holds a few copies. It may hold the GIL too. */
    fl_arena_reserve(arena, 3 * encoded.size);
    bool may_wait = arena->may_wait;
    arena->may_wait = false;
    fl_status fallback_status = fallback(&decoded, encoded, options, arena, &cause);
    arena->may_wait = may_wait;
    if (fallback_status == FL_OK) {
        decoded.ignored_orientation = image->ignored_orientation;
        *image = decoded;
        image->route = FL_ROUTE_FALLBACK;
        return FL_OK;
    }
    bool is_refusal = fallback_status != FL_ERR_MEMORY && fallback_status != FL_ERR_INTERRUPTED;
    const char *name = is_refusal ? fl_sniff_other_image(encoded) : NULL;
    if (name)
        fl_error_prefix(&cause, "cannot read this %s file: ", name);
    if (!is_known_format || !is_refusal)
        return fl_fail(err, fallback_status, "%s", cause.message);
    if (status != FL_ERR_UNSUPPORTED || !err)
        return status;
    fl_error_prefix(&cause, "%s; ", err->message);
    return fl_fail(err, status, "%s", cause.message);
}

fl_status fl_image_open(fl_image *image, fl_bytes encoded, const fl_decode_options *options,
                        fl_arena *arena, fl_error *err) {
    *image = (fl_image){0};
    const format *known = find_format(encoded);
    const char *non_image = known ? NULL : fl_sniff_non_image(encoded);
    if (non_image)
        return fl_fail(err, FL_ERR_CORRUPT, "the file is %s", non_image);
    fl_status status = known ? known->open(image, encoded, options, arena, err)
                             : fail_unknown_format(encoded, err);
    /* Pillow forgives some damage that the libraries do not. */
    if (status == FL_ERR_UNSUPPORTED || status == FL_ERR_CORRUPT ||
        image->route == FL_ROUTE_FALLBACK)
        return try_fallback(status, known != NULL, image, encoded, options, arena, err);
    return status;
}

fl_status fl_image_measure(fl_image *image, fl_bytes start, bool is_whole,
                           const fl_decode_options *options, fl_arena *arena, fl_error *err) {
    *image = (fl_image){0};
    const format *known = find_format(start);
    if (known && known->measure(image, start, is_whole, options, arena))
        return FL_OK;
    return is_whole ? fl_image_open(image, start, options, arena, err) : FL_PENDING;
}

fl_status fl_image_read(fl_image *image, fl_rect rect, int32_t shrink, fl_strip_sink sink,
                        fl_arena *arena, fl_error *err) {
    assert(shrink == 1 || (image->can_shrink && (shrink == 2 || shrink == 4 || shrink == 8)));
    assert(rect.x >= 0 && rect.width > 0 && (rect.x + rect.width - 1) * shrink < image->width);
    assert(rect.y >= 0 && rect.height > 0 && (rect.y + rect.height - 1) * shrink < image->height);
    return image->read(image, rect, shrink, sink, arena, err);
}

fl_decode_route fl_image_index(fl_bytes encoded, fl_keyed *entry_points, fl_arena *arena) {
    const format *known = find_format(encoded);
    if (known && known->open == fl_open_jpeg)
        return fl_index_jpeg(encoded, entry_points, arena);
    /* The other formats reach their verdict as they are opened. */
    fl_image image = {0};
    const fl_decode_options options = {.mode = FL_COLOR_UNCHANGED, .entry_points = entry_points};
    bool is_opened = known && entry_points && fl_verdict_has_room(encoded) &&
                     known->open(&image, encoded, &options, arena, NULL) == FL_OK;
    return is_opened ? image.route : FL_ROUTE_LIBRARY;
}
