/* The input is a script that uses a folder tier and damages its files in between. Whatever it does,
 * a read must give the object's own bytes at that revision, or miss. */
#include "io/tiers/disk_tier.h"
#include "support/cache_sandbox.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    OBJECT_BYTES = 5 * 4096 + 100,
    MOST_CALLS = 60
};

static uint32_t take(fl_bytes *script, int byte_count) {
    uint32_t value = 0;
    for (int i = 0; i < byte_count && script->size; i++, script->size--)
        value |= (uint32_t)*script->data++ << (8 * i);
    return value;
}

static void use(fl_disk_tier *disk, const fl_edition *edition, bool stores, fl_bytes *script) {
    static uint8_t content[OBJECT_BYTES], found[OBJECT_BYTES];
    sandbox_fill(edition->id.low + edition->revision.tag, content, OBJECT_BYTES);
    uint64_t begin = take(script, 2) % OBJECT_BYTES;
    uint64_t end = begin + 1 + take(script, 2) % (OBJECT_BYTES - begin);
    if (stores)
        fl_disk_tier_store(disk, edition, begin, (fl_bytes){content + begin, end - begin});
    fl_pages pages;
    fl_pages_init(&pages, begin, end, found);
    fl_disk_tier_read(disk, edition, &pages, 1, stores || begin % 2);
    for (size_t i = 0; i < pages.count; i++) {
        uint64_t offset = (pages.first + i) * FL_PAGE_BYTES;
        if (pages.places[i] == 1 && memcmp(found + i * FL_PAGE_BYTES, content + offset,
                                           FL_MIN(OBJECT_BYTES - offset, FL_PAGE_BYTES)) != 0)
            abort();
    }
}

/* With `checked_bytes`, the checksum after them is made to hold, so that they are believed. */
static void damage(const char *path, size_t checked_bytes, fl_bytes *script) {
    static uint8_t bytes[2 * OBJECT_BYTES];
    int fd = open(path, O_RDWR);
    size_t size_bytes = fd < 0 ? 0 : fl_file_read_at(fd, bytes, sizeof bytes, 0);
    uint32_t how = take(script, 1) % 4;
    size_t offset = take(script, 2) % (size_bytes + 1), count = take(script, 1);
    for (size_t i = offset; how > 1 && i < offset + count && i < size_bytes; i++)
        bytes[i] = (uint8_t)take(script, 1);
    uint64_t checksum = fl_hash_bytes(0, bytes, checked_bytes);
    if (how == 3)
        memcpy(bytes + checked_bytes, &checksum, sizeof checksum);
    if (fd >= 0 && !(how == 0   ? unlink(path) == 0
                     : how == 1 ? ftruncate(fd, (off_t)offset) == 0
                                : fl_file_write_at(fd, bytes, size_bytes, 0)))
        abort();
    if (fd >= 0)
        close(fd);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    static bool has_sandbox;
    if (!has_sandbox && (sandbox_enter(NULL) != 0 || atexit(sandbox_wipe) != 0))
        abort();
    has_sandbox = true;

    fl_cache_folder folder;
    fl_cache_locate(FL_BLOCKS_KIND, &folder);
    folder.has_limit = true;
    folder.limit_bytes = UINT64_C(3) * OBJECT_BYTES;
    fl_disk_tier disk;
    fl_disk_tier_init(&disk, &folder, false);
    fl_bytes script = {data, size_bytes};
    for (int calls = 0; script.size && calls < MOST_CALLS; calls++) {
        uint32_t command = take(&script, 1), action = command / 8 % 5;
        fl_edition edition = {sandbox_key(command % 4), {OBJECT_BYTES, 1 + command / 4 % 2}};
        char path[FL_CACHE_PATH_BYTES];
        if (action < 2) {
            use(&disk, &edition, action == 0, &script);
        } else if (action == 2) {
            fl_blocks_path(&folder, edition.id, FL_BLOCKS_FILE, path);
            damage(path, 56, &script);
        } else if (action == 3) {
            fl_cache_path(&folder, FL_ACCOUNT_FILE, path);
            damage(path, offsetof(fl_usage, checksum), &script);
        } else {
            fl_eviction eviction = {FL_CACHED_ENTRY, 0, take(&script, 2)};
            fl_cache_sweep(&folder, fl_bucket_of(edition.id), eviction, &(fl_sweep){0});
        }
    }
    fl_disk_tier_free(&disk);
    sandbox_wipe();
    return 0;
}
