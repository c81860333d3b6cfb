/* Hashes that are the same on every machine. Saved states and random draws depend on them, so their
 * results can never change. They resist accidents, not attackers. */
#ifndef FL_BASE_HASH_H
#define FL_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

#define FL_GOLDEN UINT64_C(0x9e3779b97f4a7c15)

/* A bijection in which every input bit reaches every output bit (SplitMix64's finaliser). */
static inline uint64_t fl_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
    return x ^ (x >> 31);
}

/* Adds a number to a running hash. The order of the numbers matters. */
static inline uint64_t fl_hash_add(uint64_t hash, uint64_t value) {
    return fl_mix(fl_mix(hash + FL_GOLDEN) ^ value);
}

typedef struct fl_hash128 {
    uint64_t low, high;
} fl_hash128;

fl_hash128 fl_hash_bytes128(uint64_t seed, const void *data, size_t size_bytes);
/* These add to a running hash. The length counts, so items need no separator. */
uint64_t fl_hash_bytes(uint64_t hash, const void *data, size_t size_bytes);
uint64_t fl_hash_text(uint64_t hash, const char *text);

#endif
