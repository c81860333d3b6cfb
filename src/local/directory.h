/* The entries of one local folder, and a way to see later whether they changed. Any thread. */
#ifndef FL_LOCAL_DIRECTORY_H
#define FL_LOCAL_DIRECTORY_H

#include "base/error.h"
#include "data/strings.h"
#include "local/stamp.h"

#include <sys/types.h>

typedef struct fl_directory {
    void *stream;
    const char *path;
    uint64_t device, inode;
    fl_revision revision;
    bool is_settled; /* any change from now on will show in the revision */
} fl_directory;

typedef enum fl_entry_type {
    FL_ENTRY_FILE, /* anything but a folder */
    FL_ENTRY_FOLDER,
    FL_ENTRY_DANGLING, /* a link that leads nowhere */
    FL_ENTRY_UNKNOWN,  /* see os_error */
} fl_entry_type;

typedef struct fl_entry {
    fl_slice name;      /* ends with a zero, and lasts until the next call */
    fl_entry_type type; /* of a link's target */
    bool is_link;
    bool is_self; /* a link to the folder that holds it */
    int os_error;
} fl_entry;

/* `path` must outlive the directory. For a folder that has only just changed, this waits a few
 * milliseconds, so that its stamp settles. */
fl_status fl_directory_open(fl_directory *directory, const char *path, fl_error *err);
/* The entries in no order, without "." and "..", and then FL_END. */
fl_status fl_directory_next(fl_directory *directory, fl_entry *out, fl_error *err);
void fl_directory_close(fl_directory *directory);

/* Whether `root`/`path` still has this revision. One of zeros means that it is no folder. */
bool fl_folder_is_unchanged(const char *root, const char *path, fl_revision revision);

/* Makes the folders that lead to a file, whose path is not empty. False leaves errno set. */
bool fl_make_parents(const char *file);

#endif
