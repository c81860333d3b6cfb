#include "engine/contract_range.h"

#include "base/memory.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const char *const below = "a smaller number", *const above = "a larger number";

/* The bits of infinity in float16 and in bfloat16. Greater magnitudes are NaN. */
static const int16_t half_infinity[2] = {0x7c00, 0x7f80};

static double half_value(int magnitude, bool is_bfloat) {
    int fraction_bits = is_bfloat ? 7 : 10, bias = is_bfloat ? 127 : 15;
    int exponent = magnitude >> fraction_bits, fraction = magnitude & ((1 << fraction_bits) - 1);
    return ldexp(fraction + (exponent ? 1 << fraction_bits : 0),
                 FL_MAX(exponent, 1) - bias - fraction_bits);
}

/* The nearest 16-bit float, as its magnitude's bits with its sign, which sort as the numbers do. */
static int16_t half_rank(double bound, bool is_bfloat) {
    int low = 0, high = half_infinity[is_bfloat] - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        double between = (half_value(middle, is_bfloat) + half_value(middle + 1, is_bfloat)) / 2;
        if (fabs(bound) > between || (fabs(bound) == between && middle % 2))
            low = middle + 1;
        else
            high = middle;
    }
    int magnitude = isinf(bound) ? half_infinity[is_bfloat] : low;
    return (int16_t)(bound < 0 ? -magnitude : magnitude);
}

fl_range fl_range_of(double low, double high, bool allows_nan) {
    return (fl_range){low,
                      high,
                      allows_nan,
                      {half_rank(low, false), half_rank(low, true)},
                      {half_rank(high, false), half_rank(high, true)}};
}

/* Returns the first of the array's numbers, each named `x`, for which `is_outside` holds. The loop
 * over a block has no branch, so that it is vectorised. */
#define RETURN_OUTLIER(type, is_outside, what)                                                     \
    do {                                                                                           \
        const size_t count = array->size_bytes / sizeof(type), block = 1024;                       \
        const uint8_t *bytes = array->data;                                                        \
        type x;                                                                                    \
        for (size_t start = 0; start < count; start += block) {                                    \
            size_t end = FL_MIN(start + block, count);                                             \
            int any = 0;                                                                           \
            for (size_t i = start; i < end; i++) {                                                 \
                memcpy(&x, bytes + i * sizeof x, sizeof x);                                        \
                any |= (is_outside);                                                               \
            }                                                                                      \
            for (size_t i = start; any && i < end; i++) {                                          \
                memcpy(&x, bytes + i * sizeof x, sizeof x);                                        \
                if (is_outside)                                                                    \
                    return (fl_outlier){i, (what)};                                                \
            }                                                                                      \
        }                                                                                          \
        return (fl_outlier){0};                                                                    \
    } while (0)

/* `most` + 1 is a power of two, and so exact as a double, which `most` may not be. */
#define DEFINE_INTEGER_SEARCH(name, type, least, most)                                             \
    static fl_outlier name(const fl_range *range, const fl_value *array) {                         \
        const double first = ceil(range->low), last = floor(range->high);                          \
        const double past = (double)(most) + 1;                                                    \
        if (first >= past || last < (double)(least))                                               \
            return (fl_outlier){0, !array->size_bytes ? NULL : first >= past ? below : above};     \
        const type low = first <= (double)(least) ? (least) : (type)first;                         \
        const type high = last >= past ? (most) : (type)last;                                      \
        if (low == (least) && high == (most))                                                      \
            return (fl_outlier){0};                                                                \
        RETURN_OUTLIER(type, (x < low) | (x > high), x < low ? below : above);                     \
    }
DEFINE_INTEGER_SEARCH(search_uint8, uint8_t, 0, UINT8_MAX)
DEFINE_INTEGER_SEARCH(search_int8, int8_t, INT8_MIN, INT8_MAX)
DEFINE_INTEGER_SEARCH(search_uint16, uint16_t, 0, UINT16_MAX)
DEFINE_INTEGER_SEARCH(search_int16, int16_t, INT16_MIN, INT16_MAX)
DEFINE_INTEGER_SEARCH(search_uint32, uint32_t, 0, UINT32_MAX)
DEFINE_INTEGER_SEARCH(search_int32, int32_t, INT32_MIN, INT32_MAX)
DEFINE_INTEGER_SEARCH(search_uint64, uint64_t, 0, UINT64_MAX)
DEFINE_INTEGER_SEARCH(search_int64, int64_t, INT64_MIN, INT64_MAX)

static const char *describe(bool is_nan, bool is_infinite, bool is_below) {
    return is_nan ? "NaN" : is_infinite ? "an infinity" : is_below ? below : above;
}

static float float_bound(double bound) {
    return (float)(isinf(bound) ? bound : fmax(-FLT_MAX, fmin(bound, FLT_MAX)));
}

#define DEFINE_FLOAT_SEARCH(name, type, convert)                                                   \
    static fl_outlier name(const fl_range *range, const fl_value *array) {                         \
        const type low = convert(range->low), high = convert(range->high);                         \
        const int refuses_nan = !range->allows_nan;                                                \
        RETURN_OUTLIER(type, (x < low) | (x > high) | (refuses_nan & (x != x)),                    \
                       describe(isnan(x), isinf(x), x < low));                                     \
    }
DEFINE_FLOAT_SEARCH(search_float32, float, float_bound)
DEFINE_FLOAT_SEARCH(search_float64, double, (double))

static int16_t magnitude_of(int16_t bits) {
    return (int16_t)(bits & 0x7fff);
}

static int16_t rank_of(int16_t bits) {
    return (int16_t)(bits < 0 ? -magnitude_of(bits) : bits);
}

/* NaN ranks beyond both infinities. */
static fl_outlier search_half(const fl_range *range, const fl_value *array) {
    const bool is_bfloat = array->dtype == FL_BFLOAT16;
    const int16_t low = range->half_low[is_bfloat], high = range->half_high[is_bfloat];
    const int16_t infinity = half_infinity[is_bfloat];
    const int16_t last_judged = (int16_t)(range->allows_nan ? infinity : INT16_MAX);
    RETURN_OUTLIER(
        int16_t, ((int)(rank_of(x) < low) | (rank_of(x) > high)) & (magnitude_of(x) <= last_judged),
        describe(magnitude_of(x) > infinity, magnitude_of(x) == infinity, rank_of(x) < low));
}

fl_outlier fl_range_find_outlier(const fl_range *range, const fl_value *array) {
    static fl_outlier (*const searches[])(const fl_range *, const fl_value *) = {
        [FL_BOOL] = search_uint8,      [FL_UINT8] = search_uint8,   [FL_INT8] = search_int8,
        [FL_UINT16] = search_uint16,   [FL_INT16] = search_int16,   [FL_UINT32] = search_uint32,
        [FL_INT32] = search_int32,     [FL_UINT64] = search_uint64, [FL_INT64] = search_int64,
        [FL_FLOAT16] = search_half,    [FL_BFLOAT16] = search_half, [FL_FLOAT32] = search_float32,
        [FL_FLOAT64] = search_float64,
    };
    return searches[array->dtype](range, array);
}
