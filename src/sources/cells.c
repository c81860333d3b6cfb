#include "sources/cells.h"

#include "kernels/halves.h"
#include "kernels/widen.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

double fl_number_at(const fl_value *array, size_t index) {
    size_t item_bytes = fl_dtype_bytes(array->dtype);
    const uint8_t *stored = (const uint8_t *)array->data + index * item_bytes;
    union {
        uint16_t half;
        float single;
        double real;
        uint64_t natural;
        int64_t integer;
    } item;
    memcpy(&item, stored, item_bytes);
    switch (array->dtype) {
    case FL_BOOL:
        return *stored != 0;
    case FL_FLOAT16:
        return fl_float_of_float16(item.half);
    case FL_BFLOAT16:
        return fl_float_of_bfloat16(item.half);
    case FL_FLOAT32:
        return item.single;
    case FL_FLOAT64:
        return item.real;
    case FL_UINT64:
        return (double)item.natural;
    default:
        fl_widen_scalar(array->dtype, stored, 1, &item.integer);
        return (double)item.integer;
    }
}

static void write_real(double number, fl_dtype dtype, fl_cell *out) {
    double exact_below = dtype == FL_FLOAT64   ? 0x1p53
                         : dtype == FL_FLOAT32 ? 0x1p24
                         : dtype == FL_FLOAT16 ? 0x1p11
                                               : 0x1p8;
    out->is_inexact = number != floor(number) || fabs(number) >= exact_below;
    if (!out->is_inexact) {
        snprintf(out->digits, sizeof out->digits, "%" PRId64, (int64_t)number);
        return;
    }
    snprintf(out->digits, sizeof out->digits, "%.17g", number);
    char *mark = strchr(out->digits, ','); /* of the locale */
    if (mark)
        *mark = '.';
}

bool fl_cell_of(const fl_value *value, fl_cell *out) {
    *out = (fl_cell){.text = {"", 0}};
    if (value->kind != FL_KIND_ARRAY) {
        if (value->size_bytes && !fl_is_nested(value))
            out->text = (fl_slice){value->data, value->size_bytes};
        return !fl_is_nested(value);
    }
    if (value->size_bytes != fl_dtype_bytes(value->dtype))
        return false;
    double number = fl_number_at(value, 0);
    if (value->dtype == FL_BOOL) {
        snprintf(out->digits, sizeof out->digits, "%s", number != 0 ? "True" : "False");
    } else if (fl_dtype_is_whole(value->dtype)) {
        int64_t integer;
        fl_widen_scalar(value->dtype, value->data, 1, &integer);
        snprintf(out->digits, sizeof out->digits, number < 0 ? "%" PRId64 : "%" PRIu64, integer);
    } else if (!isnan(number)) {
        write_real(number, value->dtype, out);
    }
    out->text = fl_slice_of(out->digits);
    return true;
}
