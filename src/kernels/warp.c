/* A place in the source is the sum of a term for the output's column and one for its row. The terms
 * are tabulated, and rounded as Pillow rounds them, which decides the pixel on a boundary. */
#include "kernels/planes.h"
#include "kernels/warp_exact_loops.h"

#include <math.h>

static fl_warp_kernel choose_kernel(fl_isa isa, fl_filter filter, bool is_exact) {
    static const fl_warp_kernel portable[] = FL_WARP_LOOPS, portable_exact[] = FL_EXACT_WARP_LOOPS;
#if defined(__x86_64__)
    if (fl_isa_has_avx2(isa))
        return (is_exact ? fl_exact_warp_kernels_avx2 : fl_warp_kernels_avx2)[filter];
#else
    (void)isa;
#endif
    return (is_exact ? portable_exact : portable)[filter];
}

static double to_16_bits(double value) {
    return floor(value * 65536 + 0.5) / 65536;
}

static void add_up(double start, double step, int32_t count, double *out) {
    for (int32_t i = 0; i < count; i++)
        out[i] = i ? out[i - 1] + step : start;
}

#define FIXED_POINT_LIMIT 32768

static bool are_corners_within(const fl_warp *warp, double limit) {
    const double *m = warp->inverse;
    bool fits = true;
    for (int corner = 0; corner < 4; corner++) {
        double x = corner & 1 ? warp->out_width : 0, y = corner & 2 ? warp->out_height : 0;
        fits &=
            fabs(x * m[0] + y * m[1] + m[2]) < limit && fabs(x * m[3] + y * m[4] + m[5]) < limit;
    }
    return fits;
}

/* Pillow finds the nearest pixel in fixed point, unless it only scales or the places are large. */
static bool is_fixed_point(const fl_warp *warp) {
    return (warp->inverse[1] != 0 || warp->inverse[3] != 0) &&
           are_corners_within(warp, FIXED_POINT_LIMIT);
}

static bool tabulate(const fl_warp *warp, const double m[3], fl_arena *arena, fl_warp_terms *out) {
    int32_t width = warp->out_width, height = warp->out_height;
    *out = (fl_warp_terms){fl_arena_alloc(arena, (size_t)width, sizeof(double)),
                           fl_arena_alloc(arena, (size_t)height, sizeof(double)), 0};
    if (!out->columns || !out->rows)
        return false;
    double start = m[2] + m[0] * 0.5 + m[1] * 0.5;
    if (warp->filter != FL_FILTER_NEAREST) {
        for (int32_t x = 0; x < width; x++)
            out->columns[x] = m[0] * (x + 0.5);
        for (int32_t y = 0; y < height; y++)
            out->rows[y] = m[1] * (y + 0.5);
        out->shift = m[2];
    } else if (is_fixed_point(warp)) {
        add_up(to_16_bits(start), to_16_bits(m[0]), width, out->columns);
        add_up(0, to_16_bits(m[1]), height, out->rows);
    } else {
        add_up(m[0] != 0 ? start : 0, m[0], width, out->columns);
        add_up(m[0] != 0 ? 0 : start, m[1], height, out->rows);
    }
    return true;
}

bool fl_warp_tabulate(const fl_warp *warp, fl_arena *arena, fl_warp_terms *x, fl_warp_terms *y) {
    return tabulate(warp, warp->inverse, arena, x) && tabulate(warp, warp->inverse + 3, arena, y);
}

static bool is_before(const fl_warp_terms *axis, size_t column, int32_t row, double bound,
                      bool rises) {
    return (axis->columns[column] + axis->rows[row] + axis->shift < bound) == rises;
}

/* Moves *column to the first from which the row's places are on the far side of `bound`. It moves
 * one way only from row to row, so all the rows' steps add up to two widths at most. */
static void find_crossing(const fl_warp_terms *axis, size_t count, int32_t row, double bound,
                          bool rises, size_t *column) {
    size_t at = *column;
    while (at < count && is_before(axis, at, row, bound, rises))
        at++;
    while (at > 0 && !is_before(axis, at - 1, row, bound, rises))
        at--;
    *column = at;
}

/* The columns whose places lie inside the source along one axis. */
typedef struct span {
    size_t first, end;
} span;

static void clip_row(const fl_warp_terms *axis, size_t count, int32_t row, int32_t size,
                     span *inside) {
    bool rises = axis->columns[0] <= axis->columns[count - 1];
    find_crossing(axis, count, row, rises ? 0 : size, rises, &inside->first);
    find_crossing(axis, count, row, rises ? size : 0, rises, &inside->end);
}

static bool warp_with(fl_warp_kernel kernel, const fl_warp *warp, fl_arena *arena) {
    fl_warp_terms x, y;
    if (!fl_warp_tabulate(warp, arena, &x, &y))
        return false;
    size_t width = (size_t)warp->out_width, area = width * (size_t)warp->out_height;
    for (int32_t c = 0; c < warp->channels; c++)
        memset(warp->out + (size_t)c * area, warp->fill[c], area);
    span in_x = {0, width}, in_y = {0, width};
    for (int32_t row = 0; row < warp->out_height; row++) {
        clip_row(&x, width, row, warp->width, &in_x);
        clip_row(&y, width, row, warp->height, &in_y);
        size_t first = FL_MAX(in_x.first, in_y.first), end = FL_MIN(in_x.end, in_y.end);
        for (; first < end; first += FL_WARP_RUN)
            kernel(&(fl_warp_run){warp, x.columns + first, y.columns + first, x.rows[row],
                                  y.rows[row], x.shift, y.shift, FL_MIN(end - first, FL_WARP_RUN),
                                  warp->out + (size_t)row * width + first});
    }
    return true;
}

bool fl_warp_planes(fl_isa isa, const fl_warp *warp, fl_arena *arena) {
    return warp_with(choose_kernel(isa, warp->filter, false), warp, arena);
}

/* Within half the limit, no step from one place to the next leaves Pillow's fixed point either. */
bool fl_warp_can_be_exact(const fl_warp *warp) {
    return warp->width <= FIXED_POINT_LIMIT && warp->height <= FIXED_POINT_LIMIT &&
           are_corners_within(warp, FIXED_POINT_LIMIT / 2.0 - 1);
}

/* A vertical shear is a horizontal one of the transposed image, whose rows are read in runs. Its
 * places are sums of the same terms, and only one axis is interpolated, so the bytes are the same.
 */
static bool shear_transposed(fl_isa isa, const fl_warp *warp, fl_arena *arena) {
    const double *m = warp->inverse, transposed[] = {m[4], m[3], m[5], 0, 1, 0};
    size_t channels = (size_t)warp->channels;
    uint8_t *in = fl_arena_alloc(arena, (size_t)warp->width * (size_t)warp->height, channels);
    uint8_t *out =
        fl_arena_alloc(arena, (size_t)warp->out_width * (size_t)warp->out_height, channels);
    if (!in || !out)
        return false;
    fl_transpose_planes(
        (fl_planes){(uint8_t *)warp->planes, warp->width, warp->height, warp->channels}, in);
    fl_warp turned = {in,           warp->height, warp->width, warp->channels,   transposed,
                      warp->filter, warp->fill,   out,         warp->out_height, warp->out_width};
    if (!fl_warp_planes_exactly(isa, &turned, arena))
        return false;
    fl_transpose_planes((fl_planes){out, turned.out_width, turned.out_height, warp->channels},
                        warp->out);
    return true;
}

bool fl_warp_planes_exactly(fl_isa isa, const fl_warp *warp, fl_arena *arena) {
    const double *m = warp->inverse;
    if (warp->filter != FL_FILTER_NEAREST && m[0] == 1 && m[1] == 0 && m[2] == 0 && m[3] != 0 &&
        m[4] == 1)
        return shear_transposed(isa, warp, arena);
    fl_warp bordered = *warp;
    if (warp->filter != FL_FILTER_NEAREST) {
        size_t area = ((size_t)warp->width + 2 * FL_WARP_BORDER) *
                      ((size_t)warp->height + 2 * FL_WARP_BORDER);
        uint8_t *planes = fl_arena_alloc(arena, area * (size_t)warp->channels + FL_WARP_SLACK, 1);
        if (!planes)
            return false;
        memset(planes + area * (size_t)warp->channels, 0, FL_WARP_SLACK);
        fl_planes source = {(uint8_t *)warp->planes, warp->width, warp->height, warp->channels};
        for (int32_t c = 0; c < warp->channels; c++)
            fl_surround_plane(source, c, FL_WARP_BORDER, FL_WARP_BORDER, planes + (size_t)c * area);
        bordered.planes = planes;
    }
    return warp_with(choose_kernel(isa, warp->filter, true), &bordered, arena);
}
