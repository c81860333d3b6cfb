/* Places from which a stream can be read again. They only save time: reading from the start, or
 * from any earlier checkpoint, leads to the same samples. */
#ifndef FL_ENGINE_STREAM_CHECKPOINTS_H
#define FL_ENGINE_STREAM_CHECKPOINTS_H

#include "base/text.h"
#include "data/strings.h"
#include "sources/table.h"

#define FL_MOST_EARLIER_BLOCKS 32

/* A shard that is being read, and its next record. */
typedef struct fl_open_shard {
    int64_t ordinal; /* among the rank's shards, in the cycle's order */
    fl_record_place next;
} fl_open_shard;

/* The start of a block. A *sequence* is the records of one epoch, or under steps_per_epoch those of
 * the whole run. A saved state holds the numbers from `sequence` on in this order, but those of
 * a derived stream's places only if any is not zero. */
typedef struct fl_checkpoint {
    uint64_t block_hash;        /* of the block's records, or 0 */
    int64_t sequence;           /* the epoch, or 0 under steps_per_epoch */
    int64_t place;              /* the records of the sequence before it */
    int64_t cycle, cycle_place; /* the pass over the shards, and where that began */
    int64_t earlier_blocks;     /* in the sequence, up to FL_MOST_EARLIER_BLOCKS */
    int64_t next_ordinal;
    int64_t turn, count; /* whose record is next, among how many open shards */
    fl_open_shard shards[FL_MAX_INTERLEAVE];
} fl_checkpoint;

/* Those of one part of a dataset. The latest are all there, and older ones ever fewer. A zeroed
 * struct has none. */
typedef struct fl_checkpoints {
    fl_checkpoint **items; /* in order; each is allocated only up to its last open shard */
    size_t count, capacity;
} fl_checkpoints;

/* Without memory, it keeps nothing. False, with no change, if it has another block at that place.
 */
bool fl_checkpoints_add(fl_checkpoints *all, const fl_checkpoint *added);
void fl_checkpoints_forget(fl_checkpoints *all, int64_t sequence);
/* The sequence's last checkpoint before `place`, or else its start. */
fl_checkpoint fl_checkpoints_find(const fl_checkpoints *all, int64_t sequence, int64_t place);
void fl_checkpoints_free(fl_checkpoints *all);

/* Adds two members to a saved state, from one checkpoint of each part. "marks" has each one's
 * numbers with commas between them and a semicolon after them, and then a checksum. "blocks" has
 * their blocks' hashes. A hash is 16 hexadecimal digits. */
void fl_checkpoints_write(const fl_checkpoint *each, size_t part_count, fl_text *json);
/* Reads those members' values, of which `blocks` may have no data. Each checkpoint replaces those
 * of its part and sequence. */
fl_status fl_checkpoints_read(fl_slice marks, fl_slice blocks, fl_checkpoints *parts,
                              size_t part_count, fl_error *err);

#endif
