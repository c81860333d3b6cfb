/* The first sequence takes its places at even intervals, and the others share the rest likewise. */
#include "order/shares.h"

static int64_t taken_before(int64_t count, int64_t total, int64_t place) {
    __extension__ unsigned __int128 product = (unsigned __int128)place * (uint64_t)count;
    return total ? (int64_t)(product / (uint64_t)total) : 0;
}

size_t fl_share_at(const int64_t *counts, int64_t total, int64_t place, int64_t *earlier) {
    for (size_t index = 0;; index++) {
        *earlier = taken_before(counts[index], total, place);
        if (taken_before(counts[index], total, place + 1) > *earlier)
            return index;
        place -= *earlier;
        total -= counts[index];
    }
}

int64_t fl_share_before(const int64_t *counts, int64_t total, int64_t place, size_t index) {
    for (size_t i = 0; i < index; i++) {
        place -= taken_before(counts[i], total, place);
        total -= counts[i];
    }
    return taken_before(counts[index], total, place);
}
