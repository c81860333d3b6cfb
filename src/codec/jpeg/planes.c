#include "codec/jpeg/planes.h"

#include <string.h>

enum {
    STRIP_ROWS = 16,
    MARGIN_BYTES = 64,
};

_Static_assert(MARGIN_BYTES >= FL_JPEG_ROW_SLACK_BYTES, "our kernels run past the end of a row");
_Static_assert(MARGIN_BYTES >= FL_STRIP_SLACK_BYTES, "and so do the sink's");

typedef struct plane {
    uint8_t *pixels;
    size_t stride_bytes;
    uint32_t ring_lines; /* a power of two */
} plane;

/* The sizes at one scale, which are libjpeg's. */
typedef struct geometry {
    uint32_t width, height;
    uint32_t luma_side, chroma_side; /* of a block's square of pixels */
    uint32_t mcu_width, mcu_height;
    bool is_halved_across, is_halved_down; /* chroma, against luma */
} geometry;

struct fl_jpeg_planes {
    const fl_jpeg_frame *frame;
    const fl_jpeg_kernels *kernels;
    geometry sizes;
    fl_rect rect;
    fl_jpeg_window window;
    fl_strip_sink sink;
    plane components[FL_JPEG_COMPONENTS];
    plane upsampled, rgb;
    uint32_t chroma_width, chroma_height;
    bool is_smoothed; /* else halved chroma is repeated */
    uint32_t next_y;
};

static geometry geometry_of(const fl_jpeg_frame *frame, int32_t shrink) {
    uint32_t side = 8 / (uint32_t)shrink;
    /* Chroma that is halved both ways shrinks by half as much, and then needs no upsampling. */
    uint32_t chroma_side =
        shrink > 1 && frame->luma_across * frame->luma_down == 4 ? 2 * side : side;
    return (geometry){.width = (uint32_t)((frame->width + shrink - 1) / shrink),
                      .height = (uint32_t)((frame->height + shrink - 1) / shrink),
                      .luma_side = side,
                      .chroma_side = chroma_side,
                      .mcu_width = side * frame->luma_across,
                      .mcu_height = side * frame->luma_down,
                      .is_halved_across = side * frame->luma_across > chroma_side,
                      .is_halved_down = side * frame->luma_down > chroma_side};
}

/* Where chroma is halved, a pixel blends the two samples nearest to it, so it reaches one further.
 */
fl_jpeg_window fl_jpeg_window_of(const fl_jpeg_frame *frame, fl_jpeg_cut cut) {
    geometry sizes = geometry_of(frame, cut.shrink);
    uint32_t end_x = (uint32_t)(cut.rect.x + cut.rect.width + sizes.is_halved_across);
    uint32_t end_y = (uint32_t)(cut.rect.y + cut.rect.height + sizes.is_halved_down);
    return (fl_jpeg_window){
        .left = (uint32_t)FL_MAX(cut.rect.x - sizes.is_halved_across, 0) / sizes.mcu_width,
        .right = (FL_MIN(end_x, sizes.width) - 1) / sizes.mcu_width + 1,
        .top = (uint32_t)FL_MAX(cut.rect.y - sizes.is_halved_down, 0) / sizes.mcu_height,
        .bottom = (FL_MIN(end_y, sizes.height) - 1) / sizes.mcu_height + 1};
}

/* Kernels write past the end of a line, so `gap_bytes` keeps the lines apart. */
static bool make_plane(plane *made, size_t width, size_t gap_bytes, uint32_t lines,
                       fl_arena *arena) {
    /* An odd number of cache lines spreads a column over the cache's sets. */
    size_t stride_bytes = fl_round_up(width + gap_bytes, FL_CACHE_LINE) | FL_CACHE_LINE;
    uint8_t *memory = fl_arena_alloc(arena, lines * stride_bytes + 2 * MARGIN_BYTES, 1);
    if (memory)
        *made = (plane){memory + MARGIN_BYTES, stride_bytes, lines};
    return memory != NULL;
}

static inline uint8_t *line_of(const plane *in, uint32_t y) {
    return in->pixels + (y & (in->ring_lines - 1)) * in->stride_bytes;
}

fl_jpeg_planes *fl_jpeg_planes_create_open(const fl_jpeg_frame *frame, fl_jpeg_cut cut,
                                           uint32_t open_rows, fl_strip_sink sink,
                                           const fl_jpeg_kernels *kernels, fl_arena *arena) {
    fl_jpeg_planes *planes = fl_arena_alloc(arena, 1, sizeof *planes);
    if (!planes)
        return NULL;
    geometry sizes = geometry_of(frame, cut.shrink);
    *planes = (fl_jpeg_planes){
        .frame = frame,
        .kernels = kernels,
        .sizes = sizes,
        .rect = cut.rect,
        .window = fl_jpeg_window_of(frame, cut),
        .sink = sink,
        .chroma_width = (sizes.width + sizes.is_halved_across) >> sizes.is_halved_across,
        .chroma_height = (sizes.height + sizes.is_halved_down) >> sizes.is_halved_down,
        .next_y = (uint32_t)cut.rect.y};
    /* libjpeg smooths nothing at the smallest scale, and no row of under three samples. */
    planes->is_smoothed =
        sizes.luma_side > 1 && (!sizes.is_halved_across || planes->chroma_width > 2);
    uint32_t ring_rows = open_rows + 1; /* upsampling looks back into the last complete row */
    size_t mcus = planes->window.right - planes->window.left, width = mcus * sizes.mcu_width;
    if (!make_plane(&planes->components[0], width, 0, ring_rows * sizes.mcu_height, arena))
        return NULL;
    if (frame->component_count == 1)
        return planes;
    /* Chroma has room for a copy of the sample at each edge. */
    for (int c = 1; c < FL_JPEG_COMPONENTS; c++) {
        if (!make_plane(&planes->components[c], mcus * sizes.chroma_side, 2,
                        ring_rows * sizes.chroma_side, arena))
            return NULL;
    }
    bool is_made = make_plane(&planes->upsampled, width, FL_JPEG_ROW_SLACK_BYTES, 4, arena) &&
                   make_plane(&planes->rgb, (size_t)cut.rect.width, FL_JPEG_ROW_SLACK_BYTES,
                              4 * STRIP_ROWS, arena);
    return is_made ? planes : NULL;
}

void fl_jpeg_planes_add(fl_jpeg_planes *planes, uint32_t row, uint32_t column, uint32_t count,
                        int16_t *blocks) {
    const fl_jpeg_frame *frame = planes->frame;
    for (int c = 0; c < frame->component_count; c++) {
        const plane *into = &planes->components[c];
        uint32_t across = c ? 1 : frame->luma_across, down = c ? 1 : frame->luma_down;
        uint32_t side = c ? planes->sizes.chroma_side : planes->sizes.luma_side;
        fl_jpeg_idct *idct = planes->kernels->idct[__builtin_ctz(side)];
        for (uint32_t y = 0; y < down; y++) {
            uint8_t *pixels = line_of(into, side * (row * down + y));
            pixels += side * across * (column - planes->window.left);
            for (uint32_t x = 0; x < across; x++, blocks += 64)
                idct(blocks, 64 * frame->phases, count, frame->components[c].quant,
                     pixels + side * x, side * across, into->stride_bytes);
        }
    }
}

void fl_jpeg_planes_add_blocks(fl_jpeg_planes *planes, int component, uint32_t row, uint32_t column,
                               uint32_t count, int16_t *blocks) {
    const plane *into = &planes->components[component];
    uint32_t side = component ? planes->sizes.chroma_side : planes->sizes.luma_side;
    uint32_t left = planes->window.left * (component ? 1 : planes->frame->luma_across);
    planes->kernels->idct[__builtin_ctz(side)](
        blocks, 64, count, planes->frame->components[component].quant,
        line_of(into, side * row) + side * (column - left), side, into->stride_bytes);
}

/* At the image's sides, the sample beyond the edge is the one on it. */
static void extend_chroma(const fl_jpeg_planes *planes, uint32_t row) {
    uint32_t side = planes->sizes.chroma_side, first = side * planes->window.left;
    size_t width = FL_MIN(planes->chroma_width, side * planes->window.right) - first;
    for (int c = 1; c < FL_JPEG_COMPONENTS; c++) {
        for (uint32_t y = side * row; y < side * (row + 1); y++) {
            uint8_t *line = line_of(&planes->components[c], y);
            line[-1] = line[0];
            line[width] = line[width - 1];
        }
    }
}

/* A chroma component's samples under one row of the rectangle, which last until the next row but
 * one. The biases are libjpeg's, which alternate so that rounding has no drift. */
static inline const uint8_t *chroma_line(const fl_jpeg_planes *planes, int component, uint32_t y) {
    const plane *from = &planes->components[component];
    bool is_halved_across = planes->sizes.is_halved_across,
         is_halved_down = planes->sizes.is_halved_down;
    uint32_t x = (uint32_t)planes->rect.x, width = (uint32_t)planes->rect.width;
    uint32_t offset = (x >> is_halved_across) - planes->sizes.chroma_side * planes->window.left;
    uint32_t near_y = y >> is_halved_down, far_y = near_y;
    const uint8_t *near = line_of(from, near_y) + offset;
    if (!is_halved_across && !(is_halved_down && planes->is_smoothed))
        return near;
    if (is_halved_down)
        far_y = y % 2 ? FL_MIN(near_y + 1, planes->chroma_height - 1) : FL_MAX(near_y, 1) - 1;
    const uint8_t *far = line_of(from, far_y) + offset;
    uint8_t *out = line_of(&planes->upsampled, 2 * y + (uint32_t)component);
    if (!is_halved_across) {
        planes->kernels->blend(near, far, width, y % 2 ? 2 : 1, out);
        return out;
    }
    uint32_t count = (x % 2 + width + 1) / 2;
    if (planes->is_smoothed) {
        planes->kernels->widen(near, far, count, is_halved_down ? 8 : 4, is_halved_down ? 7 : 8,
                               out);
    } else {
        for (uint32_t i = 0; i < 2 * count; i++)
            out[i] = near[i / 2];
    }
    return out + x % 2;
}

static const uint8_t *luma_line(const fl_jpeg_planes *planes, uint32_t y) {
    uint32_t left = planes->sizes.mcu_width * planes->window.left;
    return line_of(&planes->components[0], y) + ((uint32_t)planes->rect.x - left);
}

static void send_grey(fl_jpeg_planes *planes, uint32_t end_y) {
    const uint8_t *pixels = luma_line(planes, planes->next_y);
    fl_strip strip = {.plane = {pixels, pixels, pixels},
                      .stride_bytes = planes->components[0].stride_bytes,
                      .first_row = (int32_t)planes->next_y - planes->rect.y,
                      .rows = (int32_t)(end_y - planes->next_y)};
    planes->sink.write(planes->sink.user, &strip);
}

static void send_color(fl_jpeg_planes *planes, uint32_t end_y) {
    const plane *rgb = &planes->rgb;
    /* Chroma is upsampled a row ahead, as a load that straddles two recent stores must wait. */
    const uint8_t *cb = chroma_line(planes, 1, planes->next_y),
                  *cr = chroma_line(planes, 2, planes->next_y);
    for (uint32_t y = planes->next_y; y < end_y; y++) {
        int32_t row = (int32_t)y - planes->rect.y;
        uint32_t line = (uint32_t)row % STRIP_ROWS;
        const uint8_t *in[] = {luma_line(planes, y), cb, cr};
        if (y + 1 < end_y) {
            cb = chroma_line(planes, 1, y + 1);
            cr = chroma_line(planes, 2, y + 1);
        }
        uint8_t *out[] = {line_of(rgb, line), line_of(rgb, STRIP_ROWS + line),
                          line_of(rgb, 2 * STRIP_ROWS + line)};
        planes->kernels->to_rgb(in, (size_t)planes->rect.width, out);
        if (line + 1 < STRIP_ROWS && row + 1 < planes->rect.height)
            continue;
        fl_strip strip = {
            .plane = {line_of(rgb, 0), line_of(rgb, STRIP_ROWS), line_of(rgb, 2 * STRIP_ROWS)},
            .stride_bytes = rgb->stride_bytes,
            .first_row = row - (int32_t)line,
            .rows = (int32_t)line + 1};
        planes->sink.write(planes->sink.user, &strip);
    }
}

void fl_jpeg_planes_complete(fl_jpeg_planes *planes, uint32_t row) {
    if (planes->sizes.is_halved_across)
        extend_chroma(planes, row);
    /* If chroma is halved downwards, the row's last line waits for the next row. */
    uint32_t end_y = (uint32_t)(planes->rect.y + planes->rect.height);
    if (row + 1 < planes->window.bottom)
        end_y = FL_MIN(end_y, planes->sizes.mcu_height * (row + 1) - planes->sizes.is_halved_down);
    if (end_y <= planes->next_y)
        return;
    if (planes->frame->component_count == 1)
        send_grey(planes, end_y);
    else
        send_color(planes, end_y);
    planes->next_y = end_y;
}
