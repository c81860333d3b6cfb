/* The parts of objects that a process has in memory, or is filling. Reads that overlap share them.
 * Everything here is called under the remote cache's lock.
 *
 * A segment can be found for as long as anybody holds it, and longer if it is kept in one of two
 * ways. A resident segment belongs to the memory tier. A staged one was read ahead, and waits for
 * its readers because no disk tier took it. */
#ifndef FL_IO_TIERS_SEGMENTS_H
#define FL_IO_TIERS_SEGMENTS_H

#include "cache/blocks.h"
#include "cache/epoch_tracker.h"

/* The `block` of a segment whose object's revision is not known yet. */
#define FL_LOOKUP UINT64_MAX

typedef struct fl_segment fl_segment;

typedef enum fl_retention {
    FL_NOT_KEPT,
    FL_STAGED,
    FL_RESIDENT
} fl_retention;

struct fl_segment {
    fl_edition edition;
    uint64_t block, begin, end;
    int holders; /* its fill and its readers */
    bool is_findable;
    bool is_ahead; /* read-ahead, whose fill goes on without readers */
    fl_retention retention;
    fl_segment *next_in_slot, *older, *newer;
    uint64_t served_bytes, read_at; /* and `staged_reads` at its last read */
    int64_t used_ns;

    struct fl_fill *fill; /* NULL once it is complete */

    /* These do not change once it is complete, and holders read them without the lock. */
    fl_status status;
    fl_error *error; /* NULL if memory ran out */
    uint8_t *memory;
    const uint8_t *data; /* the byte at `begin` */
    int origin;          /* the slowest tier that gave a part, or FL_NETWORK */
    fl_io io;            /* under the lock: for the first reader to take */
};

typedef struct fl_segment_list {
    fl_segment *oldest, *newest; /* by last use */
    uint64_t count, size_bytes;
} fl_segment_list;

/* It starts zeroed but for its slots, whose count is a power of two. */
typedef struct fl_segments {
    fl_segment **slots;
    size_t slot_count, count;
    fl_segment *unused; /* by `next_in_slot`, for fl_segments_free() */
    fl_segment_list staged, resident;
    uint64_t staged_reads;
    fl_epoch_tracker epochs;
    bool is_memory_full;
} fl_segments;

/* What lies around a byte, within its block. */
typedef struct fl_surroundings {
    fl_segment *at, *before, *after;
    uint64_t gap_begin, gap_end; /* if no segment is at it */
} fl_surroundings;

fl_surroundings fl_segments_find(const fl_segments *segments, const fl_edition *edition,
                                 uint64_t offset);
fl_segment *fl_segments_find_lookup(const fl_segments *segments, fl_hash128 id);

/* Moves the segments to larger, zeroed slots. The result is the old ones. */
fl_segment **fl_segments_rehash(fl_segments *segments, fl_segment **slots, size_t slot_count);
/* Without the lock: frees a list that was taken from `unused`. */
void fl_segments_free(fl_segment *first);

/* Makes a segment findable by its edition and block. */
void fl_segments_add(fl_segments *segments, fl_segment *segment);
/* It can no longer be found, and is no longer kept. The caller holds it. */
void fl_segments_hide(fl_segments *segments, fl_segment *segment);
void fl_segments_release(fl_segments *segments, fl_segment *segment);
void fl_segments_serve(fl_segments *segments, fl_segment *segment, uint64_t size_bytes);

/* Whether there is room to stage so many bytes. It drops staged segments that have been read. */
bool fl_segments_may_stage(fl_segments *segments, uint64_t size_bytes, bool is_wanted_now);
/* Whether the memory tier has room for a read. It evicts what is dead, and notes a refusal. */
bool fl_segments_may_reside(fl_segments *segments, uint64_t limit_bytes, uint64_t read_id,
                            uint64_t size_bytes);
/* The caller holds the segment. Its range may not change while it is kept. */
void fl_segments_keep(fl_segments *segments, fl_segment *segment, fl_retention retention);
/* Hides the segments of this edition. */
void fl_segments_forget(fl_segments *segments, const fl_edition *edition);
/* Drops the complete segments of a list. */
void fl_segments_drop(fl_segments *segments, fl_segment_list *list);

#endif
