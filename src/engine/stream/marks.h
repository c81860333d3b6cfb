/* Places from which a stream can be read again. They are shortcuts: reading from the start, or from
 * any earlier mark, leads to the same samples. */
#ifndef FL_ENGINE_STREAM_MARKS_H
#define FL_ENGINE_STREAM_MARKS_H

#include "base/text.h"
#include "data/strings.h"
#include "sources/table.h"

/* A shard that is being read, and its next record. */
typedef struct fl_open_shard {
    int64_t ordinal; /* among the rank's shards, in the cycle's order */
    fl_record_place next;
} fl_open_shard;

/* The start of a block. A saved state holds these numbers in this order. */
typedef struct fl_mark {
    int64_t lap;                /* the epoch, or 0 for ever under steps_per_epoch */
    int64_t place;              /* the samples of this lap before it */
    int64_t cycle, cycle_place; /* the pass over the shards, and where that began */
    int64_t ramp;               /* the blocks of this lap before it, up to FL_MOST_RAMP */
    int64_t next_ordinal;
    int64_t turn, count; /* whose record is next, among how many open shards */
    fl_open_shard shards[FL_MAX_INTERLEAVE];
    uint64_t block_hash; /* of the block's records, or 0; a state holds it apart */
} fl_mark;

#define FL_MOST_RAMP 32

/* The marks of one part of a dataset. The latest are all there, and older ones ever fewer. A zeroed
 * struct has none. */
typedef struct fl_marks {
    int64_t **items; /* in order */
    size_t count, capacity;
} fl_marks;

/* Without memory, it keeps nothing. False, with no change, if it has that mark with another block.
 */
bool fl_marks_add(fl_marks *marks, const fl_mark *mark);
void fl_marks_forget(fl_marks *marks, int64_t lap);
/* The last mark of the lap that is before `place`, or else the lap's start. */
fl_mark fl_marks_find(const fl_marks *marks, int64_t lap, int64_t place);
void fl_marks_free(fl_marks *marks);

/* As text, numbers parted by commas. */
void fl_mark_write(const fl_mark *mark, fl_text *text);
/* False if the text is no mark that could have been written. */
bool fl_mark_read(fl_slice text, fl_mark *mark);

#endif
