/* The rows of a PNG from any stream. A stream that zlib finds whole must pass the check, and every
 * crop of it must be the same after the check as without it, which is how a later visit reads. One
 * that fails must stay in bounds even so. The sanitizers cannot see into ISA-L's assembly, so its
 * input and output end at guard pages.
 *
 * An input is a byte each for the width, the height, the kind and the size of a chunk, and then the
 * zlib stream. */
#include "base/random.h"
#include "codec/png_inflate.h"
#include "codec/png_rows.h"
#include "support/decode_rect.h"
#include "support/guarded.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define MOST_STREAM_BYTES ((size_t)1 << 16)
#define ROOM_BYTES ((size_t)1 << 20)

#define REQUIRE(holds) ((holds) ? (void)0 : (fputs("failed: " #holds "\n", stderr), abort()))

static const struct {
    fl_raster_kind kind;
    int32_t samples, bits;
} KINDS[] = {
    {FL_RASTER_RGB, 3, 8},     {FL_RASTER_GRAY, 1, 8},    {FL_RASTER_RGBA, 4, 8},
    {FL_RASTER_GRAY, 1, 1},    {FL_RASTER_PALETTE, 1, 4}, {FL_RASTER_GRAY_ALPHA, 2, 8},
    {FL_RASTER_GRAY16, 1, 16}, {FL_RASTER_RGBA, 2, 16},   {FL_RASTER_RGB, 3, 16},
    {FL_RASTER_RGBA, 4, 16},
};

static guarded input, output;
static fl_arena arena;

static fl_bytes as_chunks(fl_bytes stream, size_t chunk_bytes) {
    size_t size = stream.size + (stream.size + chunk_bytes - 1) / chunk_bytes * 12;
    uint8_t *chunks = guarded_tail(input, size), *next = chunks;
    for (size_t at = 0, count; at < stream.size; at += count, next += 12 + count) {
        count = FL_MIN(chunk_bytes, stream.size - at);
        const uint8_t head[] = {0, 0, (uint8_t)(count >> 8), (uint8_t)count, 'I', 'D', 'A', 'T'};
        memcpy(next, head, sizeof head);
        memcpy(next + sizeof head, stream.data + at, count);
    }
    return (fl_bytes){chunks, size};
}

static void compare_with_zlib(fl_bytes stream, fl_bytes chunks, size_t size_bytes) {
    uint8_t *ours = guarded_tail(output, size_bytes + 1);
    uint8_t *theirs = fl_arena_alloc(&arena, size_bytes + 1, 1);
    fl_status status = fl_png_inflate(chunks, ours, (uint32_t)size_bytes, true, &arena);
    uLongf found_bytes = size_bytes + 1;
    if (uncompress(theirs, &found_bytes, stream.data, stream.size) == Z_OK) {
        REQUIRE((status == FL_OK) == (found_bytes == size_bytes));
        REQUIRE(status != FL_OK || memcmp(ours, theirs, size_bytes) == 0);
    }
}

static fl_status read_part(fl_png_rows rows, fl_rect rect, packed_image *out) {
    size_t pixel_bytes = fl_raster_pixel_bytes(rows.stored.kind);
    fl_raster part = {.kind = rows.stored.kind, .width = rect.width, .height = rect.height};
    part.pixels = fl_arena_alloc(&arena, (size_t)rect.width * (size_t)rect.height, pixel_bytes);
    *out = (packed_image){part.pixels, rect.width, rect.height, pixel_bytes};
    return fl_png_read_rows(&rows, rect, fl_raster_sink(&part), &arena);
}

static void compare_visits(fl_png_rows unchecked, fl_rng *rng) {
    fl_png_rows checked = unchecked;
    fl_rect all = {0, 0, checked.stored.width, checked.stored.height}, rect = random_part(rng, all);
    packed_image whole, part;
    fl_status status = read_part(unchecked, rect, &part);
    if (fl_png_check_rows(&checked, &arena) != FL_OK)
        return;
    REQUIRE(status == FL_OK && read_part(checked, all, &whole) == FL_OK);
    REQUIRE(is_part_of(&part, &whole, rect));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size < 4 || size > MOST_STREAM_BYTES)
        return 0;
    if (!input.begin) {
        input = guarded_create(ROOM_BYTES, 0);
        output = guarded_create(ROOM_BYTES, 1);
    }
    size_t k = data[2] % FL_COUNT(KINDS);
    fl_bytes stream = {data + 4, size - 4};
    fl_png_rows rows = {
        .chunks = as_chunks(stream, 2 + (size_t)data[3] * data[3]),
        .stored = {KINDS[k].kind, 1 + data[0], 1 + data[1], .orientation = FL_UPRIGHT},
        .samples = KINDS[k].samples,
        .bits = KINDS[k].bits};
    size_t row_bytes = ((size_t)(rows.stored.width * rows.samples * rows.bits) + 7) / 8;
    compare_with_zlib(stream, rows.chunks, (1 + row_bytes) * (size_t)rows.stored.height);
    compare_visits(rows, &(fl_rng){fl_hash_bytes(0, data, size), 0});
    fl_arena_reset(&arena);
    return 0;
}
