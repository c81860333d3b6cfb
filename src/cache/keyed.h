/* Many records in the cache folder, found by a key that their content follows from. The
 * processes of a node share them as they are written, and they are kept between runs.
 *
 * The store only ever saves time. Whatever happens to its files, a get gives exactly what was put
 * under that key, or misses. Any thread may get and put, in a forked child too. Neither takes a
 * mutex. */
#ifndef FL_CACHE_KEYED_H
#define FL_CACHE_KEYED_H

#include "base/arena.h"
#include "cache/entry.h"

#define FL_KEYED_MAX_BYTES (2047 << 20) /* what one write() takes */
/* The files of a store take at most FL_KEYED_FIXED_BYTES, and for each record its own size and
 * FL_KEYED_OVERHEAD_BYTES. */
#define FL_KEYED_OVERHEAD_BYTES 72
#define FL_KEYED_FIXED_BYTES 2560

typedef struct fl_keyed fl_keyed;

/* Takes the folder and the limit from the environment, and touches no file. Open one for many
 * records: it holds descriptors. `kind.name` must outlive it. NULL if memory ran out or there is
 * no cache folder; every function here takes NULL as a store that keeps nothing. */
fl_keyed *fl_keyed_open(fl_cache_kind kind);
/* No other call may be running. */
void fl_keyed_close(fl_keyed *store);

/* True if the key has an intact record. *out is then a copy in `arena`, aligned to 16 bytes. */
bool fl_keyed_get(fl_keyed *store, fl_hash128 key, fl_arena *arena, fl_bytes *out);
/* True if the key has a record now. An intact one that was there before stays as it is.
 * False if the cache is full or cannot be written, or the record is past FL_KEYED_MAX_BYTES. */
bool fl_keyed_put(fl_keyed *store, fl_hash128 key, fl_bytes record);
/* The size of its files, with what other processes have put. */
uint64_t fl_keyed_size(fl_keyed *store);

#endif
