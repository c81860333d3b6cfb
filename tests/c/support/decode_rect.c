#include "support/decode_rect.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

typedef struct collector {
    uint8_t *pixels;
    fl_rect rect;
    size_t pixel_bytes;
    int32_t next_row;
} collector;

fl_rect whole_rect(const fl_image *image, int32_t shrink) {
    if (!image->can_shrink)
        shrink = 1;
    return (fl_rect){0, 0, (image->width + shrink - 1) / shrink,
                     (image->height + shrink - 1) / shrink};
}

static void random_span(fl_rng *rng, int32_t size, int32_t *start, int32_t *length) {
    int32_t longest = fl_rng_below(rng, 2) ? size : FL_MIN(size, 3);
    *length = 1 + (int32_t)fl_rng_below(rng, (uint64_t)longest);
    uint64_t room = (uint64_t)(size - *length), choice = fl_rng_below(rng, 4);
    *start = (int32_t)(choice < 2 ? choice * room : fl_rng_below(rng, room + 1));
}

fl_rect random_part(fl_rng *rng, fl_rect whole) {
    fl_rect part;
    random_span(rng, whole.width, &part.x, &part.width);
    random_span(rng, whole.height, &part.y, &part.height);
    return part;
}

static void collect(void *user, const fl_strip *strip) {
    collector *self = user;
    if (strip->first_row != 0 && strip->first_row != self->next_row)
        abort();
    self->next_row = strip->first_row + strip->rows;
    if (self->next_row > self->rect.height)
        abort();
    size_t width = (size_t)self->rect.width, channels = self->pixel_bytes;
    for (size_t y = 0; y < (size_t)strip->rows; y++) {
        uint8_t *out = self->pixels + ((size_t)strip->first_row + y) * width * channels;
        size_t offset = y * strip->stride_bytes;
        if (strip->is_interleaved) {
            memcpy(out, strip->plane[0] + offset, width * channels);
            continue;
        }
        for (size_t c = 0; c < channels; c++) {
            const volatile uint8_t *in = strip->plane[c] + offset;
            for (size_t x = 0; x < width; x++)
                out[x * channels + c] = in[x];
            (void)in[width + FL_STRIP_SLACK_BYTES - 1];
        }
    }
}

fl_status decode_rect(fl_image *image, fl_rect rect, int32_t shrink, packed_image *out,
                      fl_arena *arena, fl_error *err) {
    size_t pixel_bytes = (size_t)image->channels * (image->dtype == FL_UINT16 ? 2 : 1);
    uint8_t *pixels = fl_arena_alloc(arena, (size_t)rect.width * (size_t)rect.height, pixel_bytes);
    if (!pixels)
        return fl_fail_memory(err);
    *out = (packed_image){pixels, rect.width, rect.height, pixel_bytes};
    collector self = {pixels, rect, pixel_bytes, 0};
    if (image->pixels) {
        size_t stride_bytes = (size_t)image->width * pixel_bytes;
        const uint8_t *corner = (const uint8_t *)image->pixels + (size_t)rect.y * stride_bytes +
                                (size_t)rect.x * pixel_bytes;
        collect(&self, &(fl_strip){{corner}, true, stride_bytes, 0, rect.height});
        return FL_OK;
    }
    FL_TRY(fl_image_read(image, rect, shrink, (fl_strip_sink){collect, &self}, arena, err));
    if (self.next_row != rect.height)
        abort();
    return FL_OK;
}

bool is_part_of(const packed_image *part, const packed_image *whole, fl_rect rect) {
    if (part->pixel_bytes != whole->pixel_bytes || part->width != rect.width ||
        part->height != rect.height)
        return false;
    size_t row_bytes = (size_t)rect.width * part->pixel_bytes;
    for (int32_t y = 0; y < rect.height; y++) {
        size_t first = (size_t)(rect.y + y) * (size_t)whole->width + (size_t)rect.x;
        if (memcmp(part->pixels + (size_t)y * row_bytes, whole->pixels + first * part->pixel_bytes,
                   row_bytes) != 0)
            return false;
    }
    return true;
}
