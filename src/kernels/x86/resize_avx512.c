/* The two passes of a resize, with sixteen sums to a vector.
 *
 * Across, a weight is split into three signed bytes, its digits. One instruction then multiplies
 * four taps of each output by one digit and adds them up, so four taps take three. */
#include "kernels/rows.h"
#include "kernels/x86/lanes.h"

#include <immintrin.h>
#include <stdlib.h>

enum {
    OUTPUTS = 16,
    QUAD = 4,
    DIGITS = 3,
    LOAD_BYTES = 64,
    MOST_LOADS = 8,
};

_Static_assert(LOAD_BYTES <= FL_STRIP_SLACK_BYTES, "a load may start at a row's last pixel");

/* Sixteen outputs are in 1, 2, 4 or 8 groups, and each group finds all its taps in one load. */
struct fl_axis_digits {
    int32_t loads, quads, vectors;
    int32_t *origins; /* [vector][load] */
    /* For each vector, the places of its first four taps in a pair of loads, and then
     * [quad][digit]. */
    __m512i *items;
};

static inline __m512i load(const void *from) {
    return _mm512_loadu_si512(from);
}

/* Two blocks of an axis, or the last one twice. */
static inline __m512i load_blocks(const int32_t *low, const int32_t *high) {
    return _mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256((const void *)low)),
                              _mm256_loadu_si256((const void *)high), 1);
}

/* 0 if even two outputs lie too far apart, as in a reduction by more than about 20 (bilinear) or 9
 * (Lanczos). The AVX2 kernel takes those. */
static int32_t count_loads(const fl_axis *axis) {
    int32_t outputs = axis->blocks * FL_AXIS_BLOCK, loads = 1;
    for (int32_t i = 0; i < outputs && loads <= MOST_LOADS;) {
        int32_t end = FL_MIN(i + OUTPUTS / loads, outputs);
        if (abs(axis->first[end - 1] - axis->first[i]) + axis->taps <= LOAD_BYTES)
            i = end;
        else
            loads *= 2;
    }
    return loads <= MOST_LOADS ? loads : 0;
}

static __m512i place_taps(const fl_axis *axis, int32_t low, int32_t high, int32_t loads,
                          int32_t *origins) {
    int32_t first[OUTPUTS], group = OUTPUTS / loads;
    __m512i firsts = load_blocks(axis->first + low, axis->first + high);
    if (high == low)
        firsts = _mm512_mask_set1_epi32(firsts, 0xFF00, axis->first[low + FL_AXIS_BLOCK - 1]);
    _mm512_storeu_si512(first, firsts);
    __m512i bases = firsts;
    for (int32_t i = 0; i < loads; i++) {
        origins[i] = FL_MIN(first[i * group], first[i * group + group - 1]);
        bases = _mm512_mask_set1_epi32(bases, (__mmask16)(0xFFFF << i * group),
                                       origins[i] - i % 2 * LOAD_BYTES);
    }
    return _mm512_add_epi8(_mm512_mullo_epi32(_mm512_sub_epi32(firsts, bases), _mm512_set1_epi8(1)),
                           _mm512_set1_epi32(0x03020100));
}

/* False if a weight needs a fourth digit. */
static bool split_weights(const fl_axis *axis, int32_t low, int32_t high, __m512i *digits) {
    const int32_t *lows = fl_axis_weights(axis, low), *highs = fl_axis_weights(axis, high);
    __m512i all = _mm512_setzero_si512();
    for (int32_t t = 0; t < axis->taps; t++, lows += FL_AXIS_BLOCK, highs += FL_AXIS_BLOCK) {
        __m512i raised = _mm512_add_epi32(load_blocks(lows, highs), _mm512_set1_epi32(0x808080));
        all = _mm512_or_si512(all, raised);
        __m512i bytes = _mm512_xor_si512(raised, _mm512_set1_epi32(0x808080));
        __m512i *quad = digits + t / QUAD * DIGITS;
        for (int32_t d = 0; d < DIGITS; d++) {
            __m512i pick = _mm512_add_epi8(_mm512_set4_epi32(0x0C0C0C0C, 0x08080808, 0x04040404, 0),
                                           _mm512_set1_epi8((char)d));
            quad[d] =
                _mm512_mask_shuffle_epi8(t % QUAD ? quad[d] : _mm512_setzero_si512(),
                                         UINT64_C(0x1111111111111111) << t % QUAD, bytes, pick);
        }
    }
    return !_mm512_test_epi32_mask(all, _mm512_set1_epi32(-(1 << 24)));
}

static bool arrange(fl_axis *axis, fl_arena *arena) {
    fl_axis_digits plan = {.loads = count_loads(axis),
                           .quads = (axis->taps + QUAD - 1) / QUAD,
                           .vectors = (axis->blocks + 1) / 2};
    if (!plan.loads)
        return fl_axis_group(axis, arena);
    size_t step = 1 + (size_t)plan.quads * DIGITS;
    plan.origins =
        fl_arena_alloc(arena, (size_t)plan.vectors * (size_t)plan.loads, sizeof *plan.origins);
    plan.items = fl_arena_alloc(arena, (size_t)plan.vectors * step, sizeof *plan.items);
    fl_axis_digits *kept = fl_arena_alloc(arena, 1, sizeof *kept);
    if (!plan.origins || !plan.items || !kept)
        return false;
    for (int32_t v = 0; v < plan.vectors; v++) {
        int32_t low = v * OUTPUTS, high = FL_MIN(2 * v + 1, axis->blocks - 1) * FL_AXIS_BLOCK;
        __m512i *items = plan.items + (size_t)v * step;
        items[0] =
            place_taps(axis, low, high, plan.loads, plan.origins + (size_t)v * (size_t)plan.loads);
        if (!split_weights(axis, low, high, items + 1))
            return fl_axis_group(axis, arena);
    }
    *kept = plan;
    axis->digits = kept;
    return true;
}

/* ---- Across ---- */

FL_SPECIALISED __m512i pick_taps(int32_t loads, const __m512i *pixels, __m512i places) {
    if (loads == 1)
        return _mm512_permutexvar_epi8(places, pixels[0]);
    /* Each pair of loads replaces the places of its own outputs. */
    int32_t pair_bytes = 2 * LOAD_BYTES / loads;
#pragma GCC unroll 4
    for (int32_t i = 0; i < loads; i += 2)
        places = _mm512_mask2_permutex2var_epi8(
            pixels[i], places, UINT64_MAX >> (64 - pair_bytes) << i / 2 * pair_bytes,
            pixels[i + 1]);
    return places;
}

/* With the intrinsic, gcc 12 copies each sum to another register and back. */
static inline void add_digits(__m512i *sum, __m512i taps, __m512i digits) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(*sum) : "v"(taps), "v"(digits));
}

/* The planes go side by side, since each product waits for the one before. */
FL_SPECIALISED void sum_taps(int32_t plane_count, int32_t loads, int32_t quads,
                             const uint8_t *const *planes, const int32_t *origins,
                             const __m512i *items, __m512i *sums) {
    __m512i pixels[3][MOST_LOADS], parts[3][DIGITS], places = *items++;
    FL_UNROLLED(p, plane_count) {
        FL_UNROLLED(i, loads)
            pixels[p][i] = load(planes[p] + origins[i]);
        parts[p][0] = parts[p][1] = _mm512_setzero_si512();
        parts[p][2] = _mm512_set1_epi32(1 << (FL_WEIGHT_BITS - 1 - 16));
    }
    for (int32_t q = 0; q + 1 < quads; q++, items += DIGITS) {
        FL_UNROLLED(p, plane_count) {
            __m512i taps = pick_taps(loads, pixels[p], places);
            FL_UNROLLED(d, DIGITS)
                add_digits(&parts[p][d], taps, items[d]);
        }
        places = _mm512_add_epi8(places, _mm512_set1_epi8(QUAD));
    }
    FL_UNROLLED(p, plane_count) {
        __m512i taps = pick_taps(loads, pixels[p], places), sum = _mm512_setzero_si512();
        FL_UNROLLED(i, DIGITS) {
            int d = DIGITS - 1 - i;
            sum = d == DIGITS - 1 ? parts[p][d]
                                  : _mm512_add_epi32(_mm512_slli_epi32(sum, 8), parts[p][d]);
            add_digits(&sum, taps, items[d]);
        }
        sums[p] = sum;
    }
}

static inline __m512i clamp(__m512i levels) {
    return _mm512_min_epi32(_mm512_max_epi32(levels, _mm512_setzero_si512()),
                            _mm512_set1_epi32(255));
}

typedef struct row_job {
    fl_axis_digits plan;
    const uint8_t *const *planes;
    int32_t *out;
    size_t plane_step;
} row_job;

FL_SPECIALISED void resize_with(int32_t plane_count, int32_t loads, int32_t quads, bool clamps,
                                const row_job *job) {
    const uint8_t *planes[3];
    for (int32_t p = 0; p < plane_count; p++)
        planes[p] = job->planes[p];
    const int32_t *origins = job->plan.origins;
    const __m512i *items = job->plan.items;
    size_t plane_step = job->plane_step;
    for (int32_t *out = job->out, *end = out + (size_t)job->plan.vectors * OUTPUTS; out < end;
         out += OUTPUTS) {
        __m512i sums[3];
        sum_taps(plane_count, loads, quads, planes, origins, items, sums);
        FL_UNROLLED(p, plane_count) {
            __m512i levels = _mm512_srai_epi32(sums[p], FL_WEIGHT_BITS);
            _mm512_storeu_si512(out + (size_t)p * plane_step, clamps ? clamp(levels) : levels);
        }
        origins += loads;
        items += 1 + (size_t)quads * DIGITS;
    }
}

/* The unrolled counts are those of bilinear ratios up to 3.5. */
FL_SPECIALISED void resize_planes(int32_t plane_count, bool overshoots, const row_job *job) {
    int32_t loads = job->plan.loads, quads = job->plan.quads;
    if (loads == 1 && quads == 1 && !overshoots)
        resize_with(plane_count, 1, 1, false, job);
    else if (loads == 1 && quads == 2 && !overshoots)
        resize_with(plane_count, 1, 2, false, job);
    else if (loads == 1)
        resize_with(plane_count, 1, quads, true, job);
    else if (loads == 2)
        resize_with(plane_count, 2, quads, true, job);
    else if (loads == 4)
        resize_with(plane_count, 4, quads, true, job);
    else
        resize_with(1, MOST_LOADS, quads, true, job);
}

static void resize(const fl_axis *axis, const uint8_t *const *planes, int32_t plane_count,
                   int32_t *out, size_t plane_step) {
    if (!axis->digits) {
        fl_resize_avx2(axis, planes, plane_count, out, plane_step);
        return;
    }
    bool overshoots = fl_filter_overshoots(axis->filter);
    /* The most loads of three planes would not fit in the registers. */
    int32_t p = plane_count >= 3 && axis->digits->loads < MOST_LOADS ? 3 : 0;
    if (p)
        resize_planes(3, overshoots, &(row_job){*axis->digits, planes, out, plane_step});
    for (; p < plane_count; p++)
        resize_planes(
            1, overshoots,
            &(row_job){*axis->digits, planes + p, out + (size_t)p * plane_step, plane_step});
}

/* ---- Down ---- */

FL_SPECIALISED void sum_rows(int32_t taps, int32_t *const *rows, const int32_t *weights, size_t x,
                             __m512i sums[2]) {
    sums[0] = sums[1] = _mm512_set1_epi32(1 << (FL_WEIGHT_BITS - 1));
    for (size_t t = 0; t < (size_t)taps; t++) {
        __m512i weight = _mm512_set1_epi32(weights[t * FL_AXIS_BLOCK]);
        sums[0] = _mm512_add_epi32(sums[0], _mm512_mullo_epi32(load(rows[t] + x), weight));
        sums[1] =
            _mm512_add_epi32(sums[1], _mm512_mullo_epi32(load(rows[t] + x + OUTPUTS), weight));
    }
    sums[0] = _mm512_srai_epi32(sums[0], FL_WEIGHT_BITS);
    sums[1] = _mm512_srai_epi32(sums[1], FL_WEIGHT_BITS);
}

/* Packing clamps the levels, and leaves each group of four in a place of its own. */
static inline void store_bytes(uint8_t *out, __m512i low, __m512i high) {
    __m512i words = _mm512_packs_epi32(low, high);
    __m512i order = _mm512_castsi256_si512(_mm256_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13));
    __m512i bytes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(words, words));
    _mm256_storeu_si256((void *)out, _mm512_castsi512_si256(bytes));
}

FL_SPECIALISED void blend_with(int32_t taps, int32_t *const *restrict rows,
                               const int32_t *restrict weights, size_t count,
                               uint8_t *restrict out) {
    for (size_t x = 0; x < count; x += FL_BLEND_BLOCK) {
        __m512i levels[2];
        sum_rows(taps, rows, weights, x, levels);
        store_bytes(out + x, levels[0], levels[1]);
    }
}

FL_SPECIALISED void blend_floats_with(int32_t taps, bool streams, const fl_float_row *job) {
    const fl_float_row row = *job;
    int32_t *rows[FL_FLOAT_ROW_TAPS], weights[FL_FLOAT_ROW_TAPS * FL_AXIS_BLOCK];
    for (size_t t = 0; t < (size_t)taps; t++) {
        rows[t] = row.rows[t];
        weights[t * FL_AXIS_BLOCK] = row.weights[t * FL_AXIS_BLOCK];
    }
    for (size_t c = 0; c < row.channels; c++) {
        __m512 high = _mm512_set1_ps(row.levels->high[c]), low = _mm512_set1_ps(row.levels->low[c]);
        __m512 bias = _mm512_set1_ps(row.levels->bias[c]);
        float *out = row.out + c * row.out_step;
        for (size_t x = c * row.width; x < (c + 1) * row.width; x += FL_BLEND_BLOCK) {
            __m512i levels[2];
            sum_rows(taps, rows, weights, x, levels);
            for (size_t i = 0; i < 2; i++, out += OUTPUTS) {
                __m512 level = _mm512_cvtepi32_ps(levels[i]);
                __m512 value = _mm512_fmadd_ps(level, high, _mm512_fmadd_ps(level, low, bias));
                if (streams)
                    _mm512_stream_ps(out, value);
                else
                    _mm512_storeu_ps(out, value);
            }
        }
    }
}

#include "kernels/x86/blend_taps.h"

static void widen(const uint8_t *in, size_t count, int32_t *out) {
    for (size_t x = 0; x < count; x += OUTPUTS)
        _mm512_storeu_si512(out + x, _mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)(in + x))));
}

static void narrow(const int32_t *in, size_t count, uint8_t *out) {
    for (size_t x = 0; x < count; x += FL_BLEND_BLOCK)
        store_bytes(out + x, load(in + x), load(in + x + OUTPUTS));
}

void fl_upgrade_resize_avx512(fl_row_kernels *kernels) {
    kernels->arrange = arrange;
    kernels->resize = resize;
    kernels->blend = blend;
    kernels->blend_floats = blend_floats;
    kernels->widen = widen;
    kernels->narrow = narrow;
}
