#include "kernels/widen.h"

#include <string.h>

#define WIDEN(type)                                                                                \
    for (size_t i = 0; i < count; i++) {                                                           \
        type item;                                                                                 \
        memcpy(&item, in + i * sizeof item, sizeof item);                                          \
        out[i] = (int64_t)item;                                                                    \
    }

void fl_widen_scalar(fl_dtype dtype, const uint8_t *in, size_t count, int64_t *out) {
    switch (dtype) {
    case FL_UINT8:
        WIDEN(uint8_t)
        break;
    case FL_INT8:
        WIDEN(int8_t)
        break;
    case FL_UINT16:
        WIDEN(uint16_t)
        break;
    case FL_INT16:
        WIDEN(int16_t)
        break;
    case FL_UINT32:
        WIDEN(uint32_t)
        break;
    case FL_INT32:
        WIDEN(int32_t)
        break;
    default:
        if (count)
            memcpy(out, in, count * sizeof *out);
    }
}

void fl_widen(fl_dtype dtype, const uint8_t *in, size_t count, int64_t *out) {
#ifdef __x86_64__
    if (fl_isa_has_avx2(fl_isa_active())) {
        fl_widen_avx2(dtype, in, count, out);
        return;
    }
#endif
    fl_widen_scalar(dtype, in, count, out);
}
