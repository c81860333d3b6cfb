/* What a stream hands out in place of rows. */
#ifndef FL_ORDER_RECORDS_H
#define FL_ORDER_RECORDS_H

#include "sources/table.h"

/* It does not change once it has left its reader. Any thread may release it. */
typedef struct fl_record {
    fl_refs refs;
    struct fl_record *next; /* in its reader's queue */
    int64_t id;
    uint64_t random_key;
    union {
        uint64_t offset;
        uint64_t cycle_key; /* of a table's row, as in fl_ticket */
    };
    fl_record_place after;
    int64_t filtered; /* the records that filters dropped just before it */
    /* The filters have yet to run, or failed, or something before them did. Such a record is
     * kept, so that it fails again where on_error applies. */
    bool needs_filters;
    size_t size_bytes;    /* a table's row has none */
    size_t counted_bytes; /* towards the size of a block, so saved states depend on it */
    _Alignas(16) uint8_t data[];
} fl_record;

/* With a copy of the bytes, or only room for them if they have no data, and all else zero. NULL if
 * memory ran out. */
fl_record *fl_record_create(fl_bytes bytes);
void fl_record_release(fl_record *record);
/* The same for those that follow it, too. Takes NULL. */
void fl_record_release_all(fl_record *next);

/* The records of one batch, and then replacements for those that fail. */
typedef struct fl_records {
    int64_t count, replacement_count;
    fl_counters counters; /* of reading them */
    fl_record *items[];
} fl_records;

/* Takes NULL. */
void fl_records_free(fl_records *records);

#endif
