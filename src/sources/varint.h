/* Unsigned LEB128: seven bits a byte, lowest first, with the top bit set in all but the last. */
#ifndef FL_SOURCES_VARINT_H
#define FL_SOURCES_VARINT_H

#include "base/memory.h"

#define FL_MAX_VARINT_BYTES 10

/* Takes a number off the front of *rest. False if it is cut short, or longer than `most_bytes`. */
static inline bool fl_take_varint(fl_bytes *rest, size_t most_bytes, uint64_t *out) {
    uint64_t value = 0;
    for (size_t i = 0; i < FL_MIN(rest->size, most_bytes); i++) {
        value |= (uint64_t)(rest->data[i] & 0x7f) << (7 * i);
        if (rest->data[i] < 0x80) {
            *rest = (fl_bytes){rest->data + i + 1, rest->size - i - 1};
            *out = value;
            return true;
        }
    }
    return false;
}

/* Returns the number of bytes written. */
static inline size_t fl_put_varint(uint8_t *into, uint64_t value) {
    size_t size = 0;
    for (; value >= 0x80; value >>= 7)
        into[size++] = (uint8_t)(value | 0x80);
    into[size++] = (uint8_t)value;
    return size;
}

#endif
