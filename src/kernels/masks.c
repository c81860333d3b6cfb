/* An object's mask is mostly zeros. So a plane is cleared at once, and only the blocks of a source
 * row that hold something are then looked at pixel by pixel. */
#include "kernels/masks.h"

#include "kernels/warp.h"

#include <string.h>

#define BLOCK_PIXELS 32

typedef struct span {
    int32_t begin, end;
} span;

void fl_fill_items(void *out, size_t count, size_t item_bytes, uint8_t fill) {
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low byte comes first");
    memset(out, item_bytes == 1 ? fill : 0, count * item_bytes);
    for (size_t i = 0; fill && item_bytes > 1 && i < count; i++)
        ((uint8_t *)out)[i * item_bytes] = fill;
}

static const uint8_t *plane_of(const fl_mask_source *source, int64_t index) {
    size_t plane_bytes = (size_t)source->width * (size_t)source->height * source->item_bytes;
    return (const uint8_t *)source->pixels +
           (size_t)(source->planes ? source->planes[index] : index) * plane_bytes;
}

/* A negative place leaves its pixel as it is. */
static void gather(const uint8_t *restrict from, const int32_t *places, span part,
                   size_t item_bytes, uint8_t *restrict to) {
    if (item_bytes == 1) {
        for (int32_t x = part.begin; x < part.end; x++)
            if (places[x] >= 0)
                to[x] = from[places[x]];
        return;
    }
    for (int32_t x = part.begin; x < part.end; x++)
        if (places[x] >= 0)
            memcpy(to + (size_t)x * item_bytes, from + (size_t)places[x] * item_bytes, item_bytes);
}

static span join(span a, span b) {
    return (span){FL_MIN(a.begin, b.begin), FL_MAX(a.end, b.end)};
}

/* The part of the output that shows what is not zero in a row of bytes. `reach` has it for each
 * block. */
static span find_shown(const uint8_t *row, int32_t width, const span *reach) {
    span shown = {INT32_MAX, 0};
    int32_t x = 0;
    for (; x + BLOCK_PIXELS <= width; x += BLOCK_PIXELS) {
        uint64_t words[BLOCK_PIXELS / 8];
        memcpy(words, row + x, sizeof words);
        if (words[0] | words[1] | words[2] | words[3])
            shown = join(shown, reach[x / BLOCK_PIXELS]);
    }
    uint8_t rest = 0;
    for (int32_t i = x; i < width; i++)
        rest |= row[i];
    return rest ? join(shown, reach[x / BLOCK_PIXELS]) : shown;
}

bool fl_pick_masks(const fl_mask_source *source, const int32_t *columns, int32_t width,
                   const int32_t *rows, int32_t height, fl_arena *scratch, void *out) {
    size_t blocks = (size_t)source->width / BLOCK_PIXELS + 1, item_bytes = source->item_bytes;
    span *reach = fl_arena_alloc(scratch, blocks, sizeof *reach);
    if (!reach)
        return false;
    for (size_t i = 0; i < blocks; i++)
        reach[i] = (span){INT32_MAX, 0};
    for (int32_t x = 0; x < width; x++)
        if (columns[x] >= 0)
            reach[columns[x] / BLOCK_PIXELS] =
                join(reach[columns[x] / BLOCK_PIXELS], (span){x, x + 1});

    bool is_sparse = item_bytes == 1 && source->fill == 0;
    size_t row_bytes = (size_t)width * item_bytes;
    uint8_t *to = out;
    for (int64_t i = 0; i < source->count; i++) {
        const uint8_t *plane = plane_of(source, i);
        span shown = {0, width};
        fl_fill_items(to, (size_t)width * (size_t)height, item_bytes, source->fill);
        for (int32_t y = 0; y < height; y++, to += row_bytes) {
            if (rows[y] < 0)
                continue;
            if (y == 0 || rows[y] != rows[y - 1]) {
                const uint8_t *from = plane + (size_t)rows[y] * (size_t)source->width * item_bytes;
                if (is_sparse)
                    shown = find_shown(from, source->width, reach);
                gather(from, columns, shown, item_bytes, to);
            } else if (shown.begin < shown.end) {
                uint8_t *start = to + (size_t)shown.begin * item_bytes;
                memcpy(start, start - row_bytes, (size_t)(shown.end - shown.begin) * item_bytes);
            }
        }
    }
    return true;
}

bool fl_warp_masks(const fl_mask_source *source, const double inverse[6], int32_t width,
                   int32_t height, fl_arena *scratch, void *out) {
    int32_t *places = fl_arena_alloc(scratch, (size_t)width, sizeof *places);
    fl_warp warp = {
        .inverse = inverse, .filter = FL_FILTER_NEAREST, .out_width = width, .out_height = height};
    fl_warp_terms across, down;
    if (!places || !fl_warp_tabulate(&warp, scratch, &across, &down))
        return false;
    size_t row_bytes = (size_t)width * source->item_bytes;
    fl_fill_items(out, (size_t)source->count * (size_t)width * (size_t)height, source->item_bytes,
                  source->fill);
    for (int32_t y = 0; y < height; y++) {
        for (int32_t x = 0; x < width; x++) {
            double from_x = across.columns[x] + across.rows[y] + across.shift;
            double from_y = down.columns[x] + down.rows[y] + down.shift;
            bool is_inside =
                from_x >= 0 && from_x < source->width && from_y >= 0 && from_y < source->height;
            places[x] = is_inside ? (int32_t)from_y * source->width + (int32_t)from_x : -1;
        }
        for (int64_t i = 0; i < source->count; i++)
            gather(plane_of(source, i), places, (span){0, width}, source->item_bytes,
                   (uint8_t *)out + (size_t)(i * height + y) * row_bytes);
    }
    return true;
}
