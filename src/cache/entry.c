/* An entry is the file KEY.fl-entry, with KEY in hexadecimal: the 64-byte header below, little
 * endian, and then the content. Its time of modification is the time of its last use.
 *
 * Nothing is flushed to the disk. The checksum catches what a power cut leaves half written. */
#include "cache/entry.h"

#include "cache/account.h"
#include "local/mapped.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    FORMAT_VERSION = 1,
    CHUNK_BYTES = 256 << 10,
    /* A mapped entry is checked again at each read, in blocks whose sums take 1/128 of its size. */
    BLOCK_BYTES = 512
};

typedef struct entry_header {
    char magic[8]; /* "FLENTRY" */
    uint64_t format_version;
    fl_hash128 key;
    uint64_t content_bytes;
    uint64_t checksum; /* fl_hash_bytes() from 0, over each CHUNK_BYTES of the content in turn */
    uint64_t zero[2];
} entry_header;
_Static_assert(sizeof(entry_header) == FL_CACHE_LINE, "the content starts on a cache line");

static entry_header make_header(fl_hash128 key, uint64_t content_bytes, uint64_t checksum) {
    return (entry_header){"FLENTRY", FORMAT_VERSION, key, content_bytes, checksum, {0, 0}};
}

static void entry_path(const fl_cache_folder *folder, fl_hash128 key, char *path) {
    char name[64];
    snprintf(name, sizeof name, "%016" PRIx64 "%016" PRIx64 FL_CACHE_ENTRY, key.high, key.low);
    fl_cache_path(folder, name, path);
}

/* The parts pass through `chunk`, so that the checksum does not depend on where they are cut. */
static bool write_entry(int fd, fl_hash128 key, const fl_bytes *part, uint64_t content_bytes,
                        uint8_t *chunk) {
    uint64_t checksum = 0;
    size_t taken_bytes = 0; /* of *part */
    for (uint64_t done = 0; done < content_bytes; done += CHUNK_BYTES) {
        size_t chunk_bytes = FL_MIN(content_bytes - done, CHUNK_BYTES);
        for (size_t filled = 0; filled < chunk_bytes;) {
            for (; taken_bytes == part->size; part++)
                taken_bytes = 0;
            size_t step = FL_MIN(part->size - taken_bytes, chunk_bytes - filled);
            memcpy(chunk + filled, part->data + taken_bytes, step);
            filled += step;
            taken_bytes += step;
        }
        checksum = fl_hash_bytes(checksum, chunk, chunk_bytes);
        if (!fl_file_write_at(fd, chunk, chunk_bytes, sizeof(entry_header) + done))
            return false;
    }
    entry_header header = make_header(key, content_bytes, checksum);
    return fl_file_write_at(fd, &header, sizeof header, 0);
}

bool fl_cache_write(fl_cache_kind kind, fl_hash128 key, const fl_bytes *parts, size_t part_count) {
    uint64_t content_bytes = 0;
    for (size_t i = 0; i < part_count; i++)
        content_bytes += parts[i].size;
    uint64_t file_bytes = sizeof(entry_header) + content_bytes;
    fl_cache_folder folder;
    if (!fl_cache_locate(kind, &folder))
        return false;
    fl_account account;
    fl_account_init(&account, &folder, true);
    fl_space space = fl_account_reserve(
        &account, (fl_reservation){FL_CACHED_ENTRY, FL_LOCAL_PARTITION, file_bytes, 0});
    if (space == FL_SPACE_FULL)
        fl_cache_report_full(&folder);
    if (space != FL_SPACE_RESERVED)
        return false;
    uint8_t *chunk = fl_alloc(FL_MIN(content_bytes, CHUNK_BYTES), 1);
    if (!chunk)
        return false;

    char path[FL_CACHE_PATH_BYTES];
    entry_path(&folder, key, path);
    fl_cache_draft draft;
    bool is_stored = false;
    if (fl_cache_begin(&folder, file_bytes, &draft)) {
        if (write_entry(draft.fd, key, parts, content_bytes, chunk))
            is_stored = fl_cache_publish(&draft, path, true);
        else
            fl_cache_abandon(&draft);
    }
    if (!is_stored)
        fl_account_fail(&account, errno);
    fl_free(chunk);
    return is_stored;
}

static atomic_size_t copied_bytes;

static bool count_copy(size_t size_bytes) {
    for (size_t held = copied_bytes; size_bytes <= FL_MOST_COPIED_BYTES - held;)
        if (atomic_compare_exchange_weak(&copied_bytes, &held, held + size_bytes))
            return true;
    return false;
}

static uint32_t sum_block(fl_bytes bytes, size_t start) {
    return (uint32_t)fl_hash_bytes(0, bytes.data + start, FL_MIN(bytes.size - start, BLOCK_BYTES));
}

/* Reads the content in turn: into its place, or if it is mapped, through `scratch`. */
static bool read_content(int fd, fl_hash128 key, fl_cache_entry *entry, uint8_t *scratch) {
    uint64_t checksum = 0;
    for (size_t done = 0; done < entry->content.size; done += CHUNK_BYTES) {
        uint8_t *into = scratch ? scratch : (uint8_t *)entry->content.data + done;
        fl_bytes chunk = {into, FL_MIN(entry->content.size - done, CHUNK_BYTES)};
        if (fl_file_read_at(fd, into, chunk.size, sizeof(entry_header) + done) != chunk.size)
            return false;
        checksum = fl_hash_bytes(checksum, chunk.data, chunk.size);
        for (size_t at = 0; scratch && at < chunk.size; at += BLOCK_BYTES)
            entry->sums[(done + at) / BLOCK_BYTES] = sum_block(chunk, at);
    }
    entry->checksum = checksum;
    entry_header header, expected = make_header(key, entry->content.size, checksum);
    return fl_file_read_at(fd, &header, sizeof header, 0) == sizeof header &&
           memcmp(&header, &expected, sizeof header) == 0;
}

static bool load_file(int fd, const char *path, fl_hash128 key, bool may_map,
                      fl_cache_entry *entry) {
    struct stat info;
    if (fstat(fd, &info) != 0 || !S_ISREG(info.st_mode) ||
        info.st_size < (off_t)sizeof(entry_header))
        return false;
    size_t size_bytes = entry->memory_bytes = (size_t)info.st_size;
    entry->is_counted = may_map && count_copy(size_bytes);
    entry->is_mapped = may_map && !entry->is_counted;
    void *memory = entry->is_mapped ? mmap(NULL, size_bytes, PROT_READ, MAP_SHARED, fd, 0)
                                    : fl_alloc_block(size_bytes);
    if (!memory || memory == MAP_FAILED)
        return false;
    entry->memory = memory;
    entry->content =
        (fl_bytes){(uint8_t *)memory + sizeof(entry_header), size_bytes - sizeof(entry_header)};
    if (!entry->is_mapped)
        return read_content(fd, key, entry, NULL);
    entry->sums = fl_alloc(size_bytes / BLOCK_BYTES + 1, sizeof *entry->sums);
    entry->path = fl_strdup(path);
    uint8_t *scratch = fl_alloc(CHUNK_BYTES, 1);
    bool is_intact = entry->sums && entry->path && scratch && read_content(fd, key, entry, scratch);
    fl_free(scratch);
    return is_intact;
}

static bool load(fl_cache_kind kind, fl_hash128 key, bool may_map, fl_cache_entry *out) {
    *out = (fl_cache_entry){0};
    fl_cache_folder folder;
    if (!fl_cache_locate(kind, &folder))
        return false;
    char path[FL_CACHE_PATH_BYTES];
    entry_path(&folder, key, path);
    int fd = fl_cache_open(path, O_RDONLY);
    if (fd < 0)
        return false;
    bool is_found = load_file(fd, path, key, may_map, out);
    if (is_found)
        futimens(fd, NULL);
    else
        fl_cache_release(out);
    close(fd);
    return is_found;
}

bool fl_cache_has(fl_cache_kind kind, fl_hash128 key) {
    fl_cache_folder folder;
    if (!fl_cache_locate(kind, &folder))
        return false;
    char path[FL_CACHE_PATH_BYTES];
    entry_path(&folder, key, path);
    return access(path, R_OK) == 0;
}

bool fl_cache_read(fl_cache_kind kind, fl_hash128 key, fl_cache_entry *out) {
    return load(kind, key, false, out);
}

bool fl_cache_map(fl_cache_kind kind, fl_hash128 key, fl_cache_entry *out) {
    return load(kind, key, true, out);
}

fl_status fl_cache_fetch(const fl_cache_entry *entry, fl_bytes *part, fl_arena *arena,
                         fl_error *err) {
    if (!entry->is_mapped || !part->size)
        return FL_OK;
    size_t offset = (size_t)(part->data - entry->content.data);
    size_t start = offset / BLOCK_BYTES * BLOCK_BYTES;
    size_t end = FL_MIN(fl_round_up(offset + part->size, BLOCK_BYTES), entry->content.size);
    uint8_t *copy = fl_arena_alloc(arena, end - start, 1);
    if (!copy)
        return fl_fail_memory(err);
    bool is_intact = fl_mapped_copy((fl_bytes){entry->content.data + start, end - start}, copy);
    for (size_t at = 0; is_intact && at < end - start; at += BLOCK_BYTES)
        is_intact =
            sum_block((fl_bytes){copy, end - start}, at) == entry->sums[(start + at) / BLOCK_BYTES];
    if (!is_intact)
        return fl_fail(err, FL_ERR_CHANGED,
                       "%s: this file of the cache was cut short, overwritten or deleted by "
                       "another node while in use; build the dataset again",
                       entry->path);
    part->data = copy + (offset - start);
    return FL_OK;
}

void fl_cache_preload(const fl_cache_entry *entry, fl_bytes part) {
    part.size = FL_MIN(part.size, BLOCK_BYTES);
    if (entry->is_mapped) {
        size_t offset = (size_t)(part.data - entry->content.data);
        __builtin_prefetch(&entry->sums[offset / BLOCK_BYTES]);
        size_t start = offset / BLOCK_BYTES * BLOCK_BYTES;
        size_t end = FL_MIN(fl_round_up(offset + part.size, BLOCK_BYTES), entry->content.size);
        part = (fl_bytes){entry->content.data + start, end - start};
    }
    for (size_t at = 0; at < part.size; at += FL_CACHE_LINE)
        __builtin_prefetch(part.data + at);
    __builtin_prefetch(part.data + part.size);
}

void fl_cache_release(fl_cache_entry *entry) {
    fl_free(entry->sums);
    fl_free(entry->path);
    if (entry->memory && entry->is_mapped)
        munmap(entry->memory, entry->memory_bytes);
    else if (entry->memory)
        fl_free_block(entry->memory, entry->memory_bytes);
    if (entry->is_counted)
        copied_bytes -= entry->memory_bytes;
    *entry = (fl_cache_entry){0};
}
