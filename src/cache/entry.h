/* Whole files in the cache folder, found by kind and key. Any thread, any process.
 *
 * The cache only ever saves time, so nothing here fails with an error: a read misses and a write is
 * skipped. If the folder cannot be written, one notice says so. Each call looks the folder up
 * in the environment afresh. */
#ifndef FL_CACHE_ENTRY_H
#define FL_CACHE_ENTRY_H

#include "base/arena.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/memory.h"

/* A copy is safe from whatever happens to its file. Past this size, sharing matters more. */
#define FL_MOST_COPIED_BYTES ((size_t)128 << 20)

/* What is stored. It names a sub-folder, such as "listings-v1". */
typedef struct fl_cache_kind {
    const char *name; /* lower-case letters and dashes */
    int version;      /* of the content's format */
} fl_cache_kind;

/* A zeroed struct is an empty entry. */
typedef struct fl_cache_entry {
    fl_bytes content; /* read-only, aligned to a cache line */
    uint64_t checksum;
    bool is_new; /* fl_cached_index() saw another process store it during the call */
    void *memory;
    size_t memory_bytes;
    bool is_mapped;  /* and then `content` is only an address, for fl_cache_fetch() */
    uint32_t *sums;  /* of each block of a mapped entry */
    char *path;      /* of a mapped entry */
    bool is_counted; /* towards FL_MOST_COPIED_BYTES */
} fl_cache_entry;

/* Stores the parts, end to end, in place of what the key held. Readers see all of it or none.
 * It makes room by deleting the entries that were used longest ago. False if it was not stored. */
bool fl_cache_write(fl_cache_kind kind, fl_hash128 key, const fl_bytes *parts, size_t part_count);

/* Whether the key has an entry, which may yet turn out damaged or be deleted. */
bool fl_cache_has(fl_cache_kind kind, fl_hash128 key);
/* True if the key has an entry whose checksum holds. It is yours until fl_cache_release(), whoever
 * deletes or replaces the file. Otherwise *out is empty. */
bool fl_cache_read(fl_cache_kind kind, fl_hash128 key, fl_cache_entry *out);
/* The same for entries that may be too large for each process to copy. Once a process holds
 * FL_MOST_COPIED_BYTES of them, further ones are mapped. */
bool fl_cache_map(fl_cache_kind kind, fl_hash128 key, fl_cache_entry *out);
/* Makes a part of an entry's content safe to read: that of a mapped one is copied to the arena.
 * FL_ERR_CHANGED, which names the file, if it has been cut short or overwritten. */
fl_status fl_cache_fetch(const fl_cache_entry *entry, fl_bytes *part, fl_arena *arena,
                         fl_error *err);
/* Has the processor load what fl_cache_fetch() will read for the start of a part. It cannot fault.
 */
void fl_cache_preload(const fl_cache_entry *entry, fl_bytes part);
/* Leaves the entry empty. */
void fl_cache_release(fl_cache_entry *entry);

#endif
