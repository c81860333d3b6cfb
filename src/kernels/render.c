/* Each source row is resized across as it arrives, into a ring that holds as many rows as the
 * vertical filter has taps. Each output row is blended and written as soon as its last tap is in.
 * So the work stays in the first-level cache, and the slow stores are spread among the sums.
 * When the vertical pass comes first, the ring holds source rows instead. */
#include "kernels/render.h"

#include "kernels/rows.h"
#include "kernels/tensor.h"

#include <assert.h>
#include <string.h>

/* With no resize, short rows are converted several at a time, up to this many pixels. */
#define RUN_PIXELS 1024

struct fl_renderer {
    fl_row_kernels kernels;
    fl_levels levels;
    fl_level_tables tables;
    fl_rect input;
    int32_t channels, width, height;
    bool is_planar, flip_x, flip_y, is_resized, is_down_first, can_blend_floats;
    uint8_t *out;
    size_t item_bytes;
    size_t out_width, out_area; /* in pixels: from row to row, and from plane to plane */

    int32_t run_rows;  /* how many rows `planes` and `merged` hold */
    uint8_t *planes;   /* output pixels, before they are interleaved or converted */
    size_t plane_step; /* in `planes`, and in a row resized across */
    uint8_t *merged;   /* output pixels, interleaved */

    fl_axis across, down;
    uint8_t *source;    /* one input row as planes, with slack */
    size_t source_step; /* in `source` */
    int32_t **ring;     /* row y is at y % taps, and again `taps` later so that no run wraps */
    int32_t *wide_row;  /* a row after both passes, when the vertical one is first */
    int32_t next_row;   /* of the output */
    int32_t distinct;   /* planes: 1 for grey shown as colour */
};

/* Rounded, since cutting the bits off would put 1 / 255 on a tie. */
static float keep_16_bits(double value) {
    float rounded = (float)value;
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    bits = (bits + 0x80) & ~UINT32_C(0xff);
    memcpy(&rounded, &bits, sizeof bits);
    return rounded;
}

fl_levels fl_levels_of(const fl_pixel_format *format, int32_t channels, bool may_stream) {
    fl_levels levels = {.dtype = format->dtype, .may_stream = may_stream};
    for (int32_t c = 0; format->dtype != FL_UINT8 && c < channels; c++) {
        double factor = 1 / (255 * format->std[c]);
        levels.high[c] = keep_16_bits(factor);
        levels.low[c] = keep_16_bits(factor - levels.high[c]);
        levels.bias[c] = (float)(-format->mean[c] / format->std[c]);
    }
    return levels;
}

/* Pixels are rounded between the passes, so their order shows. This is the choice of Pillow 13. It
 * also keeps the ring small for a very tall image that is widened. */
static bool is_down_first(const fl_render_spec *spec) {
    int64_t fewer_rows = spec->source_height - spec->resized_height;
    int64_t fewer_columns = spec->source_width - spec->resized_width;
    return !spec->is_across_first && spec->filter != FL_FILTER_NEAREST && fewer_rows > 0 &&
           fewer_rows > 2 * fewer_columns;
}

bool fl_plan_axes(const fl_render_spec *spec, fl_axis *across, fl_axis *down) {
    *across = (fl_axis){.filter = spec->filter,
                        .source_size = spec->source_width,
                        .resized_size = spec->resized_width,
                        .start = spec->window.x,
                        .count = spec->window.width,
                        .is_reversed = spec->flip_x};
    *down = (fl_axis){.filter = spec->filter,
                      .source_size = spec->source_height,
                      .resized_size = spec->resized_height,
                      .start = spec->window.y,
                      .count = spec->window.height};
    if (spec->box) {
        /* Pillow subtracts in single precision. */
        across->box_start = spec->box[0];
        across->box_size = spec->box[2] - spec->box[0];
        down->box_start = spec->box[1];
        down->box_size = spec->box[3] - spec->box[1];
    }
    return is_down_first(spec);
}

static bool plan_resize(fl_renderer *r, const fl_render_spec *spec, fl_arena *arena) {
    r->is_down_first = fl_plan_axes(spec, &r->across, &r->down);
    if (!fl_axis_place(&r->across, arena) || !fl_axis_place(&r->down, arena))
        return false;
    r->kernels.weigh(&r->across);
    r->kernels.weigh(&r->down);
    if (!r->kernels.arrange(&r->across, arena))
        return false;
    r->input = (fl_rect){r->across.input_start, r->down.input_start, r->across.input_size,
                         r->down.input_size};
    r->can_blend_floats = r->kernels.blend_floats && !r->tables.items && r->is_planar &&
                          r->levels.dtype == FL_FLOAT32 && r->width % FL_BLEND_BLOCK == 0 &&
                          !spec->frame_width &&
                          (r->is_down_first || !fl_filter_overshoots(r->down.filter));

    size_t channels = (size_t)r->channels, taps = (size_t)r->down.taps;
    r->source_step = fl_round_up((size_t)r->input.width, FL_BLEND_BLOCK);
    size_t row_items = channels * (r->is_down_first ? r->source_step : r->plane_step);
    r->source = fl_arena_alloc(arena, channels * r->source_step + FL_STRIP_SLACK_BYTES, 1);
    r->ring = fl_arena_alloc(arena, 2 * taps, sizeof *r->ring);
    int32_t *rows = fl_arena_alloc(arena, taps, row_items * sizeof *rows);
    r->wide_row =
        fl_arena_alloc(arena, r->is_down_first ? channels * r->plane_step : 0, sizeof *rows);
    if (!r->source || !r->ring || !rows || !r->wide_row)
        return false;
    for (size_t t = 0; t < taps; t++)
        r->ring[t] = r->ring[taps + t] = rows + t * row_items;
    return true;
}

fl_renderer *fl_renderer_create_for(fl_isa isa, const fl_render_spec *spec, fl_arena *arena) {
    fl_renderer *r = fl_arena_alloc(arena, 1, sizeof *r);
    if (!r)
        return NULL;
    r->kernels = fl_row_kernels_for(isa);
    r->levels = fl_levels_of(spec->format, spec->channels, spec->is_final);
    r->input = spec->window;
    r->channels = spec->channels;
    r->width = spec->window.width;
    r->height = spec->window.height;
    r->is_planar = spec->format->is_planar || spec->channels == 1;
    r->flip_x = spec->flip_x;
    r->flip_y = spec->flip_y;
    r->is_resized = spec->box || spec->source_width != spec->resized_width ||
                    spec->source_height != spec->resized_height;
    r->out = spec->out;
    r->out_width = (size_t)FL_MAX(spec->frame_width, r->width);
    r->out_area = r->out_width * (size_t)FL_MAX(spec->frame_height, r->height);
    r->item_bytes = r->levels.dtype == FL_UINT8 ? 1 : r->levels.dtype == FL_FLOAT32 ? 4 : 2;
    r->tables = (fl_level_tables){spec->tables, r->item_bytes, spec->is_final};

    r->run_rows = r->is_resized || spec->frame_width ? 1 : FL_MAX(RUN_PIXELS / r->width, 1);
    r->plane_step = fl_round_up((size_t)r->run_rows * (size_t)r->width, FL_BLEND_BLOCK);
    r->planes = fl_arena_alloc(arena, r->plane_step, (size_t)r->channels);
    r->merged = fl_arena_alloc(arena, r->is_planar ? 0 : r->plane_step, (size_t)r->channels);
    if (!r->planes || !r->merged || (r->is_resized && !plan_resize(r, spec, arena)))
        return NULL;
    return r;
}

fl_renderer *fl_renderer_create(const fl_render_spec *spec, fl_arena *arena) {
    return fl_renderer_create_for(fl_isa_active(), spec, arena);
}

fl_rect fl_renderer_input(const fl_renderer *renderer) {
    return renderer->input;
}

/* Where the window's rows [row, row + rows) begin in the output, in pixels. */
static size_t place_of(const fl_renderer *r, int32_t row, int32_t rows) {
    return (size_t)(r->flip_y ? r->height - row - rows : row) * r->out_width;
}

static void store(const fl_renderer *r, int32_t first_channel, int32_t channels, const uint8_t *in,
                  size_t pixels, size_t first_item) {
    uint8_t *out = r->out + first_item * r->item_bytes;
    size_t count = pixels * (size_t)channels;
    if (r->levels.dtype == FL_UINT8)
        memcpy(out, in, count);
    else if (r->tables.items)
        fl_map_levels(&r->tables, first_channel, channels, in, count, out);
    else
        r->kernels.convert(&r->levels, first_channel, channels, in, count, out);
}

/* Writes the rows that r->planes holds, which are flipped already. */
static void store_planes(const fl_renderer *r, int32_t row, int32_t rows) {
    size_t place = place_of(r, row, rows), pixels = (size_t)rows * (size_t)r->width;
    const uint8_t *planes[FL_MAX_CHANNELS];
    for (int32_t c = 0; c < FL_MAX_CHANNELS; c++)
        planes[c] = r->planes + (c < r->distinct ? (size_t)c * r->plane_step : 0);
    if (r->is_planar) {
        for (int32_t c = 0; c < r->channels; c++)
            store(r, c, 1, planes[c], pixels, (size_t)c * r->out_area + place);
    } else if (r->levels.dtype == FL_UINT8) {
        r->kernels.merge(planes, r->channels, pixels, r->out + place * (size_t)r->channels);
    } else {
        r->kernels.merge(planes, r->channels, pixels, r->merged);
        store(r, 0, r->channels, r->merged, pixels, place * (size_t)r->channels);
    }
}

/* Interleaved to interleaved, with the pixels of a row in the same order. */
static void copy_pixels(const fl_renderer *r, const fl_strip *strip) {
    size_t width = (size_t)r->width, channels = (size_t)r->channels;
    int32_t rows = !r->flip_y && strip->stride_bytes == width * channels && r->out_width == width
                       ? strip->rows
                       : 1;
    for (int32_t y = 0; y < strip->rows; y += rows)
        store(r, 0, r->channels, strip->plane[0] + (size_t)y * strip->stride_bytes,
              (size_t)rows * width, place_of(r, strip->first_row + y, rows) * channels);
}

static void copy_planes(const fl_renderer *r, const fl_strip *strip) {
    ptrdiff_t stride_bytes = (ptrdiff_t)strip->stride_bytes;
    fl_split split = {.stride_bytes = r->flip_y ? -stride_bytes : stride_bytes,
                      .width = r->width,
                      .channels = strip->is_interleaved ? r->channels : 1,
                      .flip_x = r->flip_x,
                      .plane_bytes = r->plane_step};
    for (int32_t y = 0; y < strip->rows; y += split.rows) {
        split.rows = FL_MIN(r->run_rows, strip->rows - y);
        ptrdiff_t offset = (r->flip_y ? y + split.rows - 1 : y) * stride_bytes;
        for (int32_t c = 0; c < r->distinct; c += split.channels) {
            split.pixels = strip->plane[c] + offset;
            split.planes = r->planes + (size_t)c * r->plane_step;
            r->kernels.split(&split);
        }
        store_planes(r, strip->first_row + y, split.rows);
    }
}

static void point_at_source(const fl_renderer *r, const uint8_t *planes[FL_MAX_CHANNELS]) {
    for (int32_t c = 0; c < r->distinct; c++)
        planes[c] = r->source + (size_t)c * r->source_step;
}

static void take_row(const fl_renderer *r, const fl_strip *strip, int32_t y, int32_t *out) {
    const uint8_t *planes[FL_MAX_CHANNELS];
    size_t offset = (size_t)y * strip->stride_bytes;
    if (strip->is_interleaved) {
        r->kernels.split(&(fl_split){.pixels = strip->plane[0] + offset,
                                     .width = r->input.width,
                                     .rows = 1,
                                     .channels = r->channels,
                                     .planes = r->source,
                                     .plane_bytes = r->source_step});
        point_at_source(r, planes);
    } else {
        for (int32_t c = 0; c < r->distinct; c++)
            planes[c] = strip->plane[c] + offset;
    }
    if (!r->is_down_first) {
        r->kernels.resize(&r->across, planes, r->distinct, out, r->plane_step);
        return;
    }
    for (int32_t c = 0; c < r->distinct; c++)
        r->kernels.widen(planes[c], r->source_step, out + (size_t)c * r->source_step);
}

/* False if the short cut does not apply. */
static bool write_floats(const fl_renderer *r, int32_t *const *rows, const int32_t *weights,
                         int32_t taps) {
    if (!r->can_blend_floats || taps > FL_FLOAT_ROW_TAPS || r->distinct != r->channels)
        return false;
    size_t width = (size_t)r->width;
    float *out = (float *)r->out + place_of(r, r->next_row, 1);
    r->kernels.blend_floats(&(fl_float_row){rows, weights, taps, width, (size_t)r->distinct,
                                            &r->levels, out, width * (size_t)r->height});
    return true;
}

static void write_row(const fl_renderer *r, int32_t *const *rows) {
    const int32_t *weights = fl_axis_weights(&r->down, r->next_row);
    size_t distinct = (size_t)r->distinct;
    int32_t taps = r->down.taps;
    if (taps > 1 && weights[(size_t)(taps - 1) * FL_AXIS_BLOCK] == 0)
        taps--;
    if (r->is_down_first) {
        const uint8_t *planes[FL_MAX_CHANNELS];
        point_at_source(r, planes);
        r->kernels.blend(rows, weights, taps, distinct * r->source_step, r->source);
        r->kernels.resize(&r->across, planes, r->distinct, r->wide_row, r->plane_step);
        if (write_floats(r, &r->wide_row, &(const int32_t){1 << FL_WEIGHT_BITS}, 1))
            return;
        r->kernels.narrow(r->wide_row, distinct * r->plane_step, r->planes);
    } else {
        if (write_floats(r, rows, weights, taps))
            return;
        r->kernels.blend(rows, weights, taps, distinct * r->plane_step, r->planes);
    }
    store_planes(r, r->next_row, 1);
}

static void resize_rows(fl_renderer *r, const fl_strip *strip) {
    const int32_t *first = r->down.first;
    int32_t taps = r->down.taps, slot = strip->first_row % taps;
    for (int32_t y = 0; y < strip->rows && r->next_row < r->height; y++) {
        int32_t row = strip->first_row + y;
        if (row >= first[r->next_row])
            take_row(r, strip, y, r->ring[slot]);
        slot = slot + 1 < taps ? slot + 1 : 0;
        for (; r->next_row < r->height && first[r->next_row] + taps - 1 == row; r->next_row++)
            write_row(r, r->ring + slot);
    }
}

static int32_t count_distinct(const fl_strip *strip, int32_t channels) {
    for (int32_t c = 1; c < channels; c++)
        if (strip->is_interleaved || strip->plane[c] != strip->plane[0])
            return channels;
    return 1;
}

void fl_renderer_write(fl_renderer *renderer, const fl_strip *strip) {
    fl_renderer *r = renderer;
    assert(strip->first_row >= 0 && strip->first_row + strip->rows <= r->input.height);
    if (strip->first_row == 0) {
        r->next_row = 0;
        r->distinct = count_distinct(strip, r->channels);
    }
    assert(r->distinct >= count_distinct(strip, r->channels));

    if (r->is_resized)
        resize_rows(r, strip);
    else if (strip->is_interleaved && !r->flip_x && (!r->is_planar || r->channels == 1))
        copy_pixels(r, strip);
    else
        copy_planes(r, strip);
    if (r->levels.may_stream && r->kernels.fence &&
        strip->first_row + strip->rows == r->input.height)
        r->kernels.fence();
}
