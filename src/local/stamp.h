/* The one way to tell whether a local file or folder has changed. Any thread.
 *
 * A stamp holds the time of the last change of status, which no program can set back, as `cp -p`
 * and `rsync -t` set that of modification. So a copy of a file has another stamp, and nothing that
 * travels with the data, such as a saved state or a portable index, may hold one. */
#ifndef FL_LOCAL_STAMP_H
#define FL_LOCAL_STAMP_H

#include "data/extent.h"

#include <sys/stat.h>

/* All zero where there is nothing. The device is left out, since it differs between the machines
 * that mount one file system. Stored listings hold these as they are. */
typedef struct fl_stamp {
    uint64_t inode;
    uint64_t size_bytes;
    uint64_t modified_ns;
    uint64_t changed_ns;
} fl_stamp;

fl_stamp fl_stamp_of(const struct stat *info);
bool fl_stamp_equals(fl_stamp a, fl_stamp b);

/* The stamp of the file at `path`, in the form that extents and the keys of caches hold. */
fl_revision fl_stamp_revision(const char *path, const struct stat *info);

/* Two changes within one tick of a file system's clock leave the same stamp. This is how long it
 * will be until any further change shows: 0 for a settled stamp, and at most 3 seconds. */
int64_t fl_stamp_unsettled_ns(fl_stamp stamp);
/* Waits for that. What is read afterwards may be cached under the stamp. */
void fl_stamp_settle(fl_stamp stamp);
/* Waits until all that was changed before this call has settled, where times have fractions. */
void fl_stamps_settle(void);

/* Whether a folder's stamp changes when an entry is added, removed or renamed. */
bool fl_stamp_follows_entries(const char *path, const struct stat *info);

#endif
