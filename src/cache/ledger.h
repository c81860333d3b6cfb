/* The accounts of a folder tier, which its processes share, so that no write has to list the tier.
 * They are an estimate: counting a bucket's files corrects its line. Any thread, any process. */
#ifndef FL_CACHE_LEDGER_H
#define FL_CACHE_LEDGER_H

#include "cache/blocks.h"
#include "cache/epoch_tracker.h"

#define FL_LEDGER_FILE "accounts.fl-ledger"
/* A plain copy is not evicted for this long after its path was given out. */
#define FL_COPY_GRACE_NS (60 * FL_NS_PER_SECOND)

/* The file's content, little endian. */
typedef struct fl_ledger {
    char magic[8]; /* "FLTIER" */
    uint64_t format_version;
    fl_epoch_tracker epochs;
    uint64_t trims; /* how often the rest of the cache has taken room back */
    struct fl_ledger_line {
        uint64_t used_bytes;
        int64_t oldest_use_ns; /* no file was last used before this */
        int64_t counted_ns;    /* 0 if never */
    } lines[FL_BUCKETS];
    uint64_t checksum; /* of all the above */
} fl_ledger;

/* Locks and reads the ledger, or starts one if it is missing or damaged. A holder of the lock that
 * has been stopped is not waited for. Returns a descriptor, or -1 with errno set. */
int fl_ledger_begin(const fl_cache_folder *folder, fl_ledger *out);
/* Writes and unlocks it. False leaves errno set. */
bool fl_ledger_end(int fd, fl_ledger *ledger);

uint64_t fl_ledger_total(const fl_ledger *ledger);
void fl_ledger_add(fl_ledger *ledger, int bucket, int64_t size_bytes, int64_t now_ns);
/* Without the lock, and 0 if there is no ledger. */
uint64_t fl_ledger_peek_total(const fl_cache_folder *folder);
/* The bucket with the oldest use, if that is before the horizon. Otherwise -1. */
int fl_ledger_oldest(const fl_ledger *ledger, int64_t horizon_ns);

/* Ends the transaction, counts a bucket's files and corrects its line. On the way it deletes those
 * last used before the horizon, oldest first, until that has given `wanted_bytes`. */
void fl_ledger_sweep(const fl_cache_folder *folder, int fd, fl_ledger *ledger, int bucket,
                     int64_t horizon_ns, uint64_t wanted_bytes);
/* Deletes files, whether dead or not, until the tier takes no more than this. */
void fl_ledger_trim(const fl_cache_folder *folder, uint64_t target_bytes);

#endif
