/* The account of a cache folder or a disk tier: how much it holds, and whether more fits. Every
 * writer reserves its space here. The figures lie in a file that the processes share, so a write
 * need not list the folder. They are estimates, which a sweep of each partition corrects.
 *
 * Any thread, in a forked child too. */
#ifndef FL_CACHE_ACCOUNT_H
#define FL_CACHE_ACCOUNT_H

#include "cache/evict.h"

/* It lies in the sub-folder of remote data, so that deleting that by hand resets the figures. */
#define FL_ACCOUNT_FILE "usage.fl-account"

/* The file's content, little endian. A lock on its first byte guards it. */
typedef struct fl_usage {
    char magic[8]; /* "FLUSAGE" */
    uint64_t format_version;
    fl_epoch_tracker epochs;
    uint64_t local_written_bytes; /* it only grows */
    struct fl_partition_usage {
        uint64_t used_bytes;
        int64_t oldest_use_ns; /* no file was last used before this */
        int64_t swept_ns;      /* 0 if never */
    } partitions[FL_PARTITIONS];
    uint64_t checksum; /* of all the above */
} fl_usage;

/* One writer's access to the account. */
typedef struct fl_account {
    fl_cache_folder folder; /* of FL_BLOCKS_KIND */
    bool is_cache_folder;   /* entries and tables count towards its limit */
    _Atomic int64_t paused_until_ns;

    /* Tables, and remote data where the file is slow to reach, record many changes at once. */
    _Atomic int64_t credit_bytes, credit_refusals;
    _Atomic int64_t unrecorded_bytes[FL_PARTITIONS];
    _Atomic uint64_t unrecorded_refusals, unrecorded_refused_bytes;
    _Atomic uint64_t tracked_reads[FL_TRACKED_READS]; /* refusing one of these cannot be put off */
} fl_account;

typedef enum fl_space {
    FL_SPACE_RESERVED,
    FL_SPACE_FULL,
    FL_SPACE_UNUSABLE /* turned off, paused, or reported as unwritable */
} fl_space;

typedef struct fl_reservation {
    fl_cached_type type;
    int partition;
    uint64_t size_bytes;
    uint64_t read_id; /* of remote data, for the tracker of epochs */
} fl_reservation;

/* Touches no file, and needs no freeing. */
void fl_account_init(fl_account *account, const fl_cache_folder *folder, bool is_cache_folder);

/* Evicts if need be, as evict.h says. */
fl_space fl_account_reserve(fl_account *account, fl_reservation wanted);
/* Records a change whether it fits or not. */
void fl_account_adjust(fl_account *account, int partition, int64_t size_bytes);
/* Refuses all space for ten seconds. */
void fl_account_pause(fl_account *account);
/* After a failed write: gives one notice, and pauses. */
void fl_account_fail(fl_account *account, int os_error);

/* The limit of a folder of FL_BLOCKS_KIND, which may depend on the free space. It writes nothing.
 */
uint64_t fl_cache_limit(const fl_cache_folder *folder);

#endif
