/* The input is a script that uses a store and damages its files in between. Whatever it does, a get
 * must give exactly what was put, or miss. */
#include "cache/keyed.h"
#include "support/cache_sandbox.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    LARGEST_RECORD = 5000,
    MOST_CALLS = 1200
};

static const fl_cache_kind kind = {"fuzz", 1};

static uint32_t take(fl_bytes *script, int byte_count) {
    uint32_t value = 0;
    for (int i = 0; i < byte_count && script->size; i++, script->size--)
        value |= (uint32_t)*script->data++ << (8 * i);
    return value;
}

static fl_bytes record_of(uint32_t number) {
    static uint8_t bytes[LARGEST_RECORD];
    return sandbox_fill(number, bytes, fl_mix(number) % (number % 16 ? 40 : LARGEST_RECORD));
}

static bool check_get(fl_keyed *store, uint32_t number) {
    static fl_arena arena;
    fl_arena_reset(&arena);
    fl_bytes got;
    if (!fl_keyed_get(store, sandbox_key(number), &arena, &got))
        return false;
    fl_bytes expected = record_of(number);
    if (got.size != expected.size || memcmp(got.data, expected.data, got.size) != 0)
        abort();
    return true;
}

static void check_put(fl_keyed *store, uint32_t number, bool is_damaged) {
    bool is_stored = fl_keyed_put(store, sandbox_key(number), record_of(number));
    bool is_found = check_get(store, number);
    if (!is_damaged && !(is_stored && is_found))
        abort();
}

static void damage(fl_bytes *script) {
    const char *path = sandbox_path("fuzz-v1/level-%u.fl-table", take(script, 1) % 3);
    uint32_t how = take(script, 1) % 5, place = take(script, 2);
    uint8_t bytes[256];
    size_t count = take(script, 1);
    int fd = open(path, O_RDWR);
    if (fd < 0)
        return;
    off_t size_bytes = lseek(fd, 0, SEEK_END), offset = place % (size_bytes + 1);
    ssize_t result = 0;
    if (how == 0) {
        result = unlink(path);
    } else if (how == 1) {
        result = ftruncate(fd, offset);
    } else if (how == 2) { /* well-formed slots and records, in the wrong place */
        result = pread(fd, bytes, count, take(script, 2) % (size_bytes + 1));
        result = result < 0 ? result : pwrite(fd, bytes, (size_t)result, offset);
    } else {
        for (size_t i = 0; i < count; i++)
            bytes[i] = how == 3 ? (uint8_t)take(script, 1) : 0xff;
        result = pwrite(fd, bytes, count, offset);
    }
    if (result < 0)
        abort();
    close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    static bool has_sandbox;
    if (!has_sandbox && (sandbox_enter(NULL) != 0 || atexit(sandbox_wipe) != 0))
        abort();
    has_sandbox = true;

    /* Two handles stand for two processes. */
    fl_keyed *stores[2] = {fl_keyed_open(kind), fl_keyed_open(kind)};
    fl_bytes script = {data, size_bytes};
    bool is_damaged = false;
    for (uint32_t calls = 0; script.size && calls < MOST_CALLS; calls++) {
        uint32_t command = take(&script, 1), action = command / 2 % 4;
        fl_keyed **store = &stores[command % 2];
        if (action == 0) {
            fl_keyed_close(*store);
            *store = fl_keyed_open(kind);
        } else if (action == 1) {
            damage(&script);
            is_damaged = true;
        } else {
            uint32_t first = 4 * take(&script, 1), count = take(&script, 1);
            for (uint32_t number = first; number < first + count; number++, calls++)
                action == 2 ? check_put(*store, number, is_damaged)
                            : (void)check_get(*store, number);
        }
    }
    fl_keyed_close(stores[0]);
    fl_keyed_close(stores[1]);
    sandbox_wipe();
    return 0;
}
