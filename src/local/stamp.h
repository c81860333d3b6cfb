/* The revision of a local file or folder. Any thread.
 *
 * Its tag is a hash of the file's stamp: its inode, and its times of modification and of status
 * change. No program can set the last one back, as `cp -p` and `rsync -t` set that of modification.
 * So a copy of a file has another revision, and nothing that travels with the data, such as a saved
 * state or a portable index, may hold one. The device is left out, since it differs between the
 * machines that mount one file system. */
#ifndef FL_LOCAL_STAMP_H
#define FL_LOCAL_STAMP_H

#include "data/extent.h"

#include <sys/stat.h>

fl_revision fl_stamp_revision(const char *path, const struct stat *info);

/* Two changes within one tick of a file system's clock leave the same stamp. This is how long it
 * will be until any further change shows: 0 for a settled stamp, and at most 3 seconds. */
int64_t fl_stamp_unsettled_ns(const struct stat *info);
/* Waits for that. What is read afterwards may be cached under the revision. */
void fl_stamp_settle(const struct stat *info);
/* Waits until all that was changed before this call has settled, where times have fractions. */
void fl_stamps_settle(void);

/* Whether a folder's stamp changes when an entry is added, removed or renamed. */
bool fl_stamp_follows_entries(const char *path, const struct stat *info);

#endif
