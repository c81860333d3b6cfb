#include "support/guarded.h"

#include "base/memory.h"
#include "base/random.h"
#include "support/check.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

guarded guarded_create(size_t size_bytes, uint64_t seed) {
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    size_bytes = fl_round_up(size_bytes, page_bytes);
    uint8_t *pages =
        mmap(NULL, size_bytes + 2 * page_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    guarded memory = {pages + page_bytes, pages + page_bytes + size_bytes};
    assert_int_equal(mprotect(memory.begin, size_bytes, PROT_READ | PROT_WRITE), 0);
    fl_rng rng = {seed, 0};
    for (uint8_t *next = memory.begin; next < memory.end; next += sizeof(uint64_t)) {
        uint64_t noise = fl_rng_next(&rng);
        memcpy(next, &noise, sizeof noise);
    }
    return memory;
}

void guarded_destroy(guarded memory) {
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE);
    munmap(memory.begin - page_bytes, (size_t)(memory.end - memory.begin) + 2 * page_bytes);
}

uint8_t *guarded_tail(guarded memory, size_t size_bytes) {
    assert_true(size_bytes <= (size_t)(memory.end - memory.begin));
    return memory.end - size_bytes;
}
