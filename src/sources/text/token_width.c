/* A raw file does not say how wide its tokens are, but their values show most wrong guesses. */
#include "sources/text/token_file.h"

#include "data/value.h"
#include "kernels/widen.h"

#include <stdio.h>
#include <string.h>

enum {
    LEAST_TOKENS = 32, /* fewer show no pattern */
    IGNORED_LABEL = -100,
    /* The upper part of a wider id is below this, in any vocabulary of up to 2^20 tokens. */
    SMALL_UPPER_PART = 16,
    /* Of this many wider ids, one at least is low enough to have no upper part. A separator in
     * every second place never gives that. */
    IDS_FOR_A_LOW_ONE = 32,
};

static uint64_t read_unsigned(const uint8_t *bytes, size_t width) {
    uint64_t value = 0;
    while (width--)
        value = value << 8 | bytes[width];
    return value;
}

/* Whether the `size` bytes at `at` are repeated beside it. Padding is, and tells nothing. */
static bool is_repeated(fl_bytes head, size_t at, size_t size) {
    const uint8_t *own = head.data + at;
    return (at && memcmp(own, own - size, size) == 0) ||
           (at + 2 * size <= head.size && memcmp(own, own + size, size) == 0);
}

/* Whether the numbers of `width` bytes are the parts of wider ones: the first of each `wide` bytes
 * belongs to an id, whose upper half is all but zero. */
static bool are_parts(fl_bytes head, size_t width, size_t wide) {
    size_t count = 0, low = 0, larger = 0;
    uint64_t largest_upper = 0;
    for (size_t at = 0; at + wide <= head.size; at += wide) {
        if (is_repeated(head, at, wide))
            continue;
        count++;
        low += read_unsigned(head.data + at + wide / 2, wide / 2) == 0;
        for (size_t part = wide / 2; part < wide; part += width)
            largest_upper = FL_MAX(largest_upper, read_unsigned(head.data + at + part, width));
    }
    for (size_t at = 0; at + wide <= head.size; at += wide)
        larger +=
            !is_repeated(head, at, wide) && read_unsigned(head.data + at, width) > largest_upper;
    return count >= LEAST_TOKENS && largest_upper < SMALL_UPPER_PART && 3 * larger > count &&
           IDS_FOR_A_LOW_ONE * low >= count;
}

/* Whether each number of `width` bytes is two ids: its upper half is as large as its lower. */
static bool are_pairs(fl_bytes head, size_t width) {
    size_t count = 0, half = width / 2, alike = 0;
    for (size_t at = 0; at + width <= head.size; at += width) {
        if (is_repeated(head, at, width))
            continue;
        uint64_t lower = read_unsigned(head.data + at, half);
        uint64_t upper = read_unsigned(head.data + at + half, half);
        bool is_negative = upper == (UINT64_C(1) << 8 * half) - 1;
        alike += upper >= SMALL_UPPER_PART && !is_negative && upper >= lower;
        count++;
    }
    return count >= LEAST_TOKENS && 4 * alike > count;
}

/* Whether the bytes take all values alike, as those of hashes do. No other type would then give
 * better ids. The last byte of a wide number may have a smaller range. */
static bool is_noise(fl_bytes head, size_t width) {
    size_t count = head.size / width;
    for (size_t byte = 0; byte < (width > 2 ? width - 1 : width); byte++) {
        size_t counts[16] = {0};
        for (size_t i = 0; i < count; i++)
            counts[head.data[i * width + byte] >> 4]++;
        for (size_t i = 0; i < FL_COUNT(counts); i++)
            if (3 * FL_COUNT(counts) * counts[i] < count)
                return false;
    }
    return true;
}

static size_t count_negative(fl_bytes head, fl_dtype dtype) {
    size_t width = fl_dtype_bytes(dtype), count = 0;
    for (size_t at = 0; at + width <= head.size; at += width) {
        int64_t id;
        fl_widen_scalar(dtype, head.data + at, 1, &id);
        count += id < IGNORED_LABEL;
    }
    return count;
}

static fl_status refuse(fl_dtype dtype, const char *symptom, fl_error *err) {
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "read as %s, %s. Give the dtype that the file was written with. If this one is "
                   "right, save the tokens as .npy, which states its type",
                   fl_dtype_name(dtype), symptom);
}

fl_status fl_check_token_width(fl_bytes head, fl_dtype dtype, fl_error *err) {
    char symptom[160];
    size_t width = fl_dtype_bytes(dtype);
    for (size_t wide = sizeof(uint64_t); wide > width; wide /= 2) {
        if (!are_parts(head, width, wide))
            continue;
        snprintf(symptom, sizeof symptom,
                 "tokens near zero come at fixed intervals, so the ids seem to have %zu bits",
                 8 * wide);
        return refuse(dtype, symptom, err);
    }
    if (is_noise(head, width))
        return FL_OK;
    /* The two bytes of a real 16-bit id can be alike too. */
    if (width >= sizeof(uint32_t) && are_pairs(head, width))
        return refuse(dtype, "the ids are past any vocabulary, so they seem to be narrower", err);
    /* One such value may be a marker. */
    if (count_negative(head, dtype) > 1)
        return refuse(dtype, "some ids are negative, so they seem to be unsigned", err);
    return FL_OK;
}
