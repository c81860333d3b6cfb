/* Local files, and anything else that is mounted. Any thread. */
#ifndef FL_LOCAL_FILE_H
#define FL_LOCAL_FILE_H

#include "data/extent.h"

#include <sys/types.h>

/* Its `stat` gives a settled stamp, so it waits a moment for a file that has only just changed.
 * While any fetcher is open, some files that are read in parts stay open too. */
extern const fl_store_ops fl_file_store;

/* FL_ERR_CHANGED, for a file whose stamp is not the one expected. The message does not name it. */
fl_status fl_file_fail_changed(fl_error *err);

/* Opens for reading. It fails with EAGAIN unless the kernel has the whole path in memory. Where the
 * kernel cannot say, the file is opened all the same. */
int fl_file_open_at_once(const char *path);
/* pread() that fails with EAGAIN unless the first bytes are known to be in memory. */
ssize_t fl_file_read_at_once(int fd, void *into, size_t size_bytes, uint64_t offset);
/* pread() and pwrite() that carry on after a signal or a short count. A short read leaves errno
 * set, to 0 if the file ended. */
size_t fl_file_read_at(int fd, void *into, size_t size_bytes, uint64_t offset);
bool fl_file_write_at(int fd, const void *data, size_t size_bytes, uint64_t offset);

#endif
