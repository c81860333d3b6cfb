/* Memory between two pages that fault when they are touched. */
#ifndef TESTS_SUPPORT_GUARDED_H
#define TESTS_SUPPORT_GUARDED_H

#include <stddef.h>
#include <stdint.h>

typedef struct guarded {
    uint8_t *begin, *end;
} guarded;

/* At least `size_bytes` of seeded noise. */
guarded guarded_create(size_t size_bytes, uint64_t seed);
void guarded_destroy(guarded memory);
/* The last `size_bytes`, which must fit. */
uint8_t *guarded_tail(guarded memory, size_t size_bytes);

#endif
