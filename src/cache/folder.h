/* The cache folder: where it is, and how files get into it.
 *
 *   ROOT/KIND-vVERSION/NAME.fl-entry   written once (entry.c)
 *   ROOT/KIND-vVERSION/NAME.fl-table   grows in place (keyed.c)
 *   ROOT/KIND-vVERSION/NAME.fl-draft   being written; deleted once its writer is gone
 *   ROOT/blocks-v1/XX/, ROOT/loans-v1/XX/   remote data (blocks.h), and temporary copies of it
 *
 * What is made in ROOT is private to its user, whatever the umask. But if ROOT lets everybody
 * write, or lets its group write and has the setgid bit, they may read and write all that is made
 * in it. A sticky ROOT, such as /tmp, shares nothing.
 *
 * Nothing else is counted or deleted, so ROOT may hold other people's files. Any thread. */
#ifndef FL_CACHE_FOLDER_H
#define FL_CACHE_FOLDER_H

#include "cache/entry.h"
#include "local/file.h"

#define FL_CACHE_ENTRY ".fl-entry"
#define FL_CACHE_TABLE ".fl-table"
#define FL_CACHE_DRAFT ".fl-draft"
#define FL_CACHE_PATH_BYTES 4096
#define FL_CACHE_NAME_BYTES 100

/* The settings, as the environment gave them at one moment. */
typedef struct fl_cache_folder {
    char root[FL_CACHE_PATH_BYTES - 256]; /* absolute; empty if there is nowhere to store */
    fl_cache_kind kind;
    bool has_limit;
    uint64_t limit_bytes;
} fl_cache_folder;

/* Touches no file. False if there is no folder to use. */
bool fl_cache_locate(fl_cache_kind kind, fl_cache_folder *out);
/* `name` has at most FL_CACHE_NAME_BYTES. */
void fl_cache_path(const fl_cache_folder *folder, const char *name, char path[FL_CACHE_PATH_BYTES]);
/* Reads a size such as "500MB", "1.5 GiB" or "4096". */
bool fl_cache_parse_size(const char *text, uint64_t *size_bytes);

/* Deletes a draft whose writer is gone. */
bool fl_cache_clear_litter(int folder_fd, const char *name, double age_seconds);

/* A new file that no reader can see yet. */
typedef struct fl_cache_draft {
    int fd;
    char path[FL_CACHE_PATH_BYTES];
} fl_cache_draft;

/* The file has its final size from the start, so that other writers count it. Both leave errno set
 * and nothing behind when they return false. */
bool fl_cache_begin(const fl_cache_folder *folder, uint64_t size_bytes, fl_cache_draft *out);
/* Unless `may_replace`, a file that is already at `path` stays, and that counts as success. */
bool fl_cache_publish(fl_cache_draft *draft, const char *path, bool may_replace);
/* Keeps errno. */
void fl_cache_abandon(fl_cache_draft *draft);

/* Each of these gives one notice for a folder, however often it is called. */
void fl_cache_report_full(const fl_cache_folder *folder);
void fl_cache_report_unwritable(const fl_cache_folder *folder, int os_error);
/* How often this process has found a cache folder unwritable or full. */
uint64_t fl_cache_refusals(void);

/* Opens a file in the cache without following a link or waiting on a pipe. */
int fl_cache_open(const char *path, int flags);
/* The same for reading and writing a file that is made if need be, with its folders. `flags` may
 * have O_EXCL. */
int fl_cache_create(const fl_cache_folder *folder, const char *path, int flags);
/* Locks one byte of a file against every other opening of it, in this process too. False if another
 * still holds it after the timeout. Where the file system has no locks, it succeeds. */
bool fl_cache_lock(int fd, uint64_t offset, int64_t timeout_ns);
/* Closing is not enough, as a forked child may have the descriptor too. */
void fl_cache_unlock(int fd);

#endif
