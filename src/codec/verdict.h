/* Remembers that a file has decoded to its end, so that later visits may stop below their crop.
 * The record is empty but for a version, and lies in the store of entry points under a hash of the
 * file's bytes. */
#ifndef FL_CODEC_VERDICT_H
#define FL_CODEC_VERDICT_H

#include "codec/image.h"

typedef struct fl_verdict {
    fl_keyed *store; /* NULL if the file can have no record */
    fl_hash128 key;
    bool is_whole;
} fl_verdict;

/* Whether a record would take at most 5% of the file's size, as entry points do. */
bool fl_verdict_has_room(fl_bytes file);

/* `judge` names the library that decodes the file, and its version, since another might refuse a
 * part that this one takes. `store` may be NULL. */
fl_verdict fl_verdict_find(fl_keyed *store, fl_bytes file, const char *judge, uint64_t version,
                           fl_arena *arena);
void fl_verdict_record(const fl_verdict *verdict);

/* A file that can have no record, such as a mask, is no sign of a cold cache. */
static inline fl_decode_route fl_verdict_route(const fl_verdict *verdict) {
    if (!verdict->store)
        return FL_ROUTE_LIBRARY;
    return verdict->is_whole ? FL_ROUTE_ENTRY_POINTS : FL_ROUTE_FIRST_VISIT;
}

#endif
