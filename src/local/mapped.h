/* Local files that are mapped, and that another program may cut short or overwrite at any moment.
 * Any thread.
 *
 * Nothing reads such a mapping in place. Bytes are copied out under base/guard.h, and count only
 * once the file's revision has been found unchanged after the copy. */
#ifndef FL_LOCAL_MAPPED_H
#define FL_LOCAL_MAPPED_H

#include "base/arena.h"
#include "local/stamp.h"

typedef struct fl_mapped_file fl_mapped_file;

/* `name` is what errors call the file. One of up to `most_copied_bytes` is read into memory, where
 * nothing can happen to it. */
fl_status fl_mapped_open(const char *path, const char *name, size_t most_copied_bytes,
                         fl_mapped_file **out, fl_error *err);
/* For a file that the caller has mapped. It has no bytes of its own. */
fl_status fl_mapped_watch(const char *path, fl_mapped_file **out, fl_error *err);
/* Updates another file's time of modification every second, for as long as this one is read. */
fl_status fl_mapped_mark_use(fl_mapped_file *file, const char *path, fl_error *err);
/* Takes NULL. */
void fl_mapped_close(fl_mapped_file *file);

fl_revision fl_mapped_revision(const fl_mapped_file *file);
/* Unless they are a copy, these are only addresses for the next three functions. */
fl_bytes fl_mapped_bytes(const fl_mapped_file *file);
bool fl_mapped_is_copy(const fl_mapped_file *file);

/* FL_ERR_CHANGED if the file has changed. One that was deleted keeps its bytes. */
fl_status fl_mapped_read(fl_mapped_file *file, fl_bytes from, void *into, fl_error *err);
/* The same, where `convert` makes the copy, from *from and under the rules of fl_guard_run(). If
 * the guard is not armed, *from is first moved to the arena. */
fl_status fl_mapped_convert(fl_mapped_file *file, fl_bytes *from, void (*convert)(void *user),
                            void *user, fl_arena *arena, fl_error *err);
/* Calls `parse` with all the bytes, under the rules of fl_guard_run(). They may change meanwhile,
 * and then its result is dropped. Errors of its own, too, get the file's name in front. */
fl_status fl_mapped_parse(fl_mapped_file *file,
                          fl_status (*parse)(void *user, fl_bytes content, fl_error *err),
                          void *user, fl_error *err);

/* The files that one batch has read, which are checked once for all of its samples. Many threads
 * may add to it. A zeroed struct is empty. */
typedef struct fl_mapped_checks {
    atomic_int guard; /* 0 before the first read, and then whether the guard is armed: 1 or -1 */
    _Atomic int64_t next_arm_ns;
    uint64_t seal; /* or 0 */
    _Atomic(fl_mapped_file *) files[1024];
    atomic_int count;
    uint16_t places[1024]; /* of the files */
} fl_mapped_checks;

/* Until it is called with NULL, this thread's reads leave their check to fl_mapped_verify(). */
void fl_mapped_defer(fl_mapped_checks *checks);
bool fl_mapped_is_deferred(void);
/* Marks the end of the set's reads. Any check of a file that begins later covers them, even
 * one for another set, so the longer that its verification is put off, the less there is to do. */
void fl_mapped_seal(fl_mapped_checks *checks);
/* Both leave the set empty. No thread may be adding to it. Each system call adds one to
 * *checked_count, unless that is NULL. */
fl_status fl_mapped_verify(fl_mapped_checks *checks, int *checked_count, fl_error *err);
void fl_mapped_forget(fl_mapped_checks *checks);

/* Only the guarded copy, for a mapping whose bytes are checked in another way. */
bool fl_mapped_copy(fl_bytes from, void *into);

#endif
