/* Whole objects from servers that cannot send a part, kept so that one download serves all reads. A
 * small one lies in memory, and a large one in a temporary file with no name. They only save time:
 * where there is no room, there is no spool. The network thread only. */
#ifndef FL_IO_PROVIDERS_SPOOL_H
#define FL_IO_PROVIDERS_SPOOL_H

#include "base/memory.h"
#include "data/extent.h"

typedef struct fl_spool {
    uint64_t object;
    /* Until it is complete, it belongs to one request, for which the object's others wait. */
    bool is_complete;
    fl_revision revision; /* its size is that of the bytes so far */

    struct fl_spool *next;
    uint8_t *memory;
    size_t capacity;
    int fd;
    uint64_t served_bytes;
} fl_spool;

fl_spool *fl_spool_find(uint64_t object);
/* An empty one, for an object that has none; or NULL. */
fl_spool *fl_spool_create(uint64_t object);
/* Takes NULL. */
void fl_spool_drop(fl_spool *spool);
/* In a forked child. */
void fl_spools_drop_all(void);

/* Whether so many more bytes fit. It may drop complete spools. */
bool fl_spools_make_room(uint64_t size_bytes);
/* After false, the spool is good only for dropping. */
bool fl_spool_append(fl_spool *spool, fl_bytes data);
void fl_spool_complete(fl_spool *spool, uint64_t tag, uint64_t served_bytes);
bool fl_spool_read(fl_spool *spool, uint64_t offset, uint8_t *into, size_t size_bytes);

#endif
