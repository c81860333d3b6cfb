/* A sample's fields as bytes. Each is a header, its shape, its name and its data, or its members as
 * fields. Texts end with a zero, and each of these is padded to 16 bytes. A change to this needs a
 * new FORMAT_VERSION in ops/core/sample_store.c. */
#ifndef FL_DATA_SAMPLE_BYTES_H
#define FL_DATA_SAMPLE_BYTES_H

#include "data/sample.h"

/* These write at `at`, and return the size so far. With `into` NULL, they only measure. */
size_t fl_write_padded(uint8_t *into, size_t at, const void *data, size_t size_bytes);
size_t fl_write_fields(uint8_t *into, size_t at, const fl_sample *sample);

/* These take from the front of `bytes`, which is aligned to 16, and their results point into it.
 * NULL or false if it is malformed, or memory ran out. */
const void *fl_take_padded(fl_bytes *bytes, uint64_t size_bytes);
const char *fl_take_text(fl_bytes *bytes, uint64_t size_bytes);
bool fl_take_fields(fl_bytes *bytes, uint64_t count, fl_sample *sample);

#endif
