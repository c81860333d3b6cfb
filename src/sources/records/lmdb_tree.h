/* Finds the keys of an LMDB file, and where their values lie.
 *
 * The LMDB library is not used: it trusts its file, so damage ends the process with a failed
 * assertion or a signal, and it does not tell where a value lies, which read-ahead needs. */
#ifndef FL_SOURCES_RECORDS_LMDB_TREE_H
#define FL_SOURCES_RECORDS_LMDB_TREE_H

#include "data/strings.h"
#include "sources/progress.h"

/* Cached indexes hold these as they are. */
typedef struct fl_lmdb_place {
    uint64_t offset;
    uint64_t size_bytes;
} fl_lmdb_place;

/* A zeroed struct is empty. */
typedef struct fl_lmdb_records {
    fl_strings keys;
    fl_lmdb_place *places;
    size_t place_capacity;
} fl_lmdb_records;

/* Reads the branches and leaves of the main database, or of a named one. Messages do not name the
 * file. On failure too, the caller frees the keys and the places. */
fl_status fl_lmdb_walk(int fd, uint64_t file_bytes, const char *database, fl_progress *progress,
                       fl_lmdb_records *out, fl_error *err);

#endif
