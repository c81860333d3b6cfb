/* A cache folder of a test's own, and ways to look into it and harm it. */
#ifndef TESTS_SUPPORT_CACHE_SANDBOX_H
#define TESTS_SUPPORT_CACHE_SANDBOX_H

#include "base/hash.h"
#include "base/memory.h"

#include <sys/types.h>

/* cmocka fixtures. The first points FEEDLINE_CACHE_DIR at a new folder, and clears the limit. */
int sandbox_enter(void **state);
int sandbox_leave(void **state);

/* A path below the folder. It lasts until the next call. */
const char *sandbox_path(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Deletes the folder, as `rm -r` would. */
void sandbox_wipe(void);

typedef struct sandbox_usage {
    size_t file_count;
    uint64_t size_bytes;
} sandbox_usage;
/* Of the files whose paths hold `part`, without the account's own file. */
sandbox_usage sandbox_measure(const char *part);
void sandbox_age(const char *part, int64_t seconds);
/* Creates the file if need be. */
void sandbox_overwrite(const char *path, uint64_t offset, const void *data, size_t size_bytes);

/* Takes all the notices, and counts those that hold `words`. */
int sandbox_notices(const char *words);
/* Runs work(argument) in a forked child. cmocka's checks cannot be used there. */
pid_t sandbox_fork(bool (*work)(void *argument), void *argument);
bool sandbox_child_succeeded(pid_t child);
/* From now on, this process's writes past that size fail, as on a full disk. */
bool sandbox_limit_files(uint64_t size_bytes);

/* Keys, and bytes that follow from a number. */
fl_hash128 sandbox_key(uint64_t number);
fl_bytes sandbox_fill(uint64_t number, uint8_t *into, size_t size_bytes);

#endif
