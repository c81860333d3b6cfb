/* Local files, and anything else that is mounted. Any thread. */
#ifndef FL_LOCAL_FILE_H
#define FL_LOCAL_FILE_H

#include "data/extent.h"

#include <sys/types.h>

/* Its `stat` gives a settled stamp, so it waits a moment for a file that has only just changed. */
extern const fl_store_ops fl_file_store;

/* FL_ERR_CHANGED, for a file whose stamp is not the one expected. The message does not name it. */
fl_status fl_file_fail_changed(fl_error *err);

/* Opens for reading. It fails with EAGAIN unless the kernel has the whole path in memory. Where the
 * kernel cannot say, the file is opened all the same. */
int fl_file_open_at_once(const char *path);
/* pread() that fails with EAGAIN unless the first bytes are known to be in memory. */
ssize_t fl_file_read_at_once(int fd, void *into, size_t size_bytes, uint64_t offset);

/* Between these two, which nest, some files that are read in parts stay open. */
void fl_files_hold(void);
void fl_files_let_go(void);

#endif
