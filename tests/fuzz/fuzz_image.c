/* Any bytes decode or fail with a message, and a crop agrees with the whole image on both. The
 * size from a file's start is that of the image. */
#include "codec/image.h"
#include "support/decode_rect.h"

#include <stdlib.h>
#include <string.h>

/* Larger images only slow the search. */
#define MOST_PIXELS (1 << 18)

/* A PNG or a WebP is decompressed as it is opened, so its size must be seen here. */
static bool claims_to_be_large(const uint8_t *data, size_t size) {
    if (size < 30)
        return false;
    if (memcmp(data + 1, "PNG", 3) == 0)
        return data[16] || data[17] || data[18] > 1 || data[20] || data[21] || data[22] > 1;
    if (memcmp(data + 8, "WEBPVP8X", 8) == 0)
        return data[25] > 1 || data[26] || data[28] > 1 || data[29];
    if (memcmp(data + 8, "WEBPVP8L", 8) == 0)
        return (data[22] & 0x3E) || (data[23] & 0x80) || (data[24] & 0x0F);
    return memcmp(data + 8, "WEBPVP8", 7) == 0 && (data[27] > 1 || data[29] > 1);
}

static void compare_crops(fl_image *image, fl_rng *rng, fl_arena *arena) {
    int32_t shrink = !image->can_shrink || fl_rng_below(rng, 2) ? 1 : 2 << fl_rng_below(rng, 3);
    fl_rect all = whole_rect(image, shrink);
    packed_image whole, part;
    fl_status status = decode_rect(image, all, shrink, &whole, arena, NULL);
    for (int i = 0; i < 2; i++) {
        fl_rect rect = random_part(rng, all);
        if (decode_rect(image, rect, shrink, &part, arena, NULL) != status)
            abort();
        if (status == FL_OK && !is_part_of(&part, &whole, rect))
            abort();
    }
}

/* `opened` is NULL if the file does not open. */
static void compare_size(const fl_image *opened, fl_bytes file, size_t start_bytes,
                         const fl_decode_options *options, fl_arena *arena) {
    fl_image measured;
    fl_status status = fl_image_measure(&measured, (fl_bytes){file.data, start_bytes},
                                        start_bytes == file.size, options, arena, NULL);
    if (opened && status != FL_PENDING &&
        (status != FL_OK || measured.width != opened->width || measured.height != opened->height))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static fl_arena arena;
    if (claims_to_be_large(data, size))
        return 0;
    fl_rng rng = {fl_hash_bytes(0, data, size), 0};
    fl_decode_options options = {.mode = (fl_color_mode)fl_rng_below(&rng, 3),
                                 .apply_exif_orientation = fl_rng_below(&rng, 2)};
    fl_image image;
    fl_error err = {0};
    fl_status status = fl_image_open(&image, (fl_bytes){data, size}, &options, &arena, &err);
    if (status != FL_OK && (err.status != status || !err.message[0]))
        abort();
    const size_t starts[] = {size, fl_rng_below(&rng, size + 1)};
    for (size_t i = 0; i < 2; i++)
        compare_size(status == FL_OK ? &image : NULL, (fl_bytes){data, size}, starts[i], &options,
                     &arena);
    if (status == FL_OK && (int64_t)image.width * image.height <= MOST_PIXELS)
        compare_crops(&image, &rng, &arena);
    fl_arena_reset(&arena);
    return 0;
}
