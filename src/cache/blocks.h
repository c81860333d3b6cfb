/* The file in which a disk tier keeps the pages that it has of one object. Whatever happens to
 * the file, a read gives the object's own bytes or misses. Any thread, any process. */
#ifndef FL_CACHE_BLOCKS_H
#define FL_CACHE_BLOCKS_H

#include "base/meter.h"
#include "cache/folder.h"
#include "data/sample.h"

#define FL_BLOCKS_KIND ((fl_cache_kind){"blocks", 1})
#define FL_BLOCKS_FILE ".fl-blocks"
#define FL_BLOCKS_COPY ".fl-copy" /* and then the object's own extension */

/* A page is checked and stored as one. No request and no run of pages crosses a block. */
#define FL_PAGE_BYTES UINT64_C(4096)
#define FL_BLOCK_PAGES 512
#define FL_BLOCK_BYTES (FL_BLOCK_PAGES * FL_PAGE_BYTES)
#define FL_MAX_OBJECT_BYTES (UINT64_C(1) << 48)

enum {
    FL_BUCKETS = 256, /* the sub-folders of a tier */
    FL_EXTENSION_BYTES = 16,
    FL_NETWORK = FL_MAX_TIERS /* the slowest of all places */
};

/* One revision of one object. */
typedef struct fl_edition {
    fl_hash128 id;
    fl_revision revision;
} fl_edition;

/* A run of pages that is being looked for. */
typedef struct fl_pages {
    uint64_t first;
    size_t count, missing;
    uint8_t *data;                  /* where they go; NULL only asks whether they are there */
    uint8_t places[FL_BLOCK_PAGES]; /* the tier that had each, or FL_NETWORK */
} fl_pages;

static inline uint64_t fl_page_count(uint64_t size_bytes) {
    return (size_bytes + FL_PAGE_BYTES - 1) / FL_PAGE_BYTES;
}

static inline int fl_bucket_of(fl_hash128 id) {
    return (int)(id.high >> 56);
}

/* The pages that hold the bytes from `begin` to `end`, all missing. */
void fl_pages_init(fl_pages *pages, uint64_t begin, uint64_t end, uint8_t *data);

typedef struct fl_blocks {
    int fd, data_fd; /* they differ if the data is in a plain copy */
    fl_edition edition;
    uint64_t data_offset;
    char extension[FL_EXTENSION_BYTES]; /* of the copy */
} fl_blocks;

void fl_bucket_path(const fl_cache_folder *folder, int bucket, char path[FL_CACHE_PATH_BYTES]);
void fl_blocks_path(const fl_cache_folder *folder, fl_hash128 id, const char *ending,
                    char path[FL_CACHE_PATH_BYTES]);
void fl_blocks_copy_path(const fl_cache_folder *folder, fl_hash128 id, const char *extension,
                         char path[FL_CACHE_PATH_BYTES]);

/* Opens whichever revision the folder has. FL_END if it has none. Unless `may_wait`, this and the
 * next return FL_PENDING instead of waiting for a disk. */
fl_status fl_blocks_open(const fl_cache_folder *folder, fl_hash128 id, bool may_wait,
                         fl_blocks *out);
/* Reads the missing pages that are intact here, and marks them with `tier`. */
fl_status fl_blocks_read(const fl_blocks *blocks, fl_pages *pages, int tier, bool may_wait);
void fl_blocks_close(fl_blocks *blocks);

/* The space on disk that a write of so many bytes takes. */
uint64_t fl_blocks_cost(const fl_edition *edition, uint64_t size_bytes);
/* Writes whole pages within a block, in place of any other revision, whose size is added to
 * *freed_bytes. False leaves errno set, to EEXIST if the file is not this process's to write. */
bool fl_blocks_write(const fl_cache_folder *folder, const fl_edition *edition, uint64_t first_page,
                     fl_bytes data, uint64_t *freed_bytes);

void fl_blocks_sum(const fl_edition *edition, uint64_t first_page, fl_bytes data, uint64_t *sums);
/* Replaces the file with one that has all the sums, and says that the data is in a plain copy. */
bool fl_blocks_point_to_copy(const fl_cache_folder *folder, const fl_edition *edition,
                             const char *extension, const uint64_t *sums, uint64_t *freed_bytes);

/* Deletes the file and its copy, or nothing if it has a copy and `spares_copy`. Returns the bytes
 * freed. */
uint64_t fl_blocks_remove(const fl_cache_folder *folder, fl_hash128 id, bool spares_copy);

#endif
