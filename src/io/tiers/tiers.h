/* Which tiers there are. Any thread. */
#ifndef FL_IO_TIERS_TIERS_H
#define FL_IO_TIERS_TIERS_H

#include "io/tiers/disk_tier.h"

/* Memory is tier 0, and disks[i] is tier i + 1. The list never changes. */
typedef struct fl_tiers {
    fl_refs refs;
    uint64_t settings; /* the hash of what it was made from */
    uint64_t memory_bytes;
    _Atomic uint64_t downloaded_bytes, unkept_bytes; /* the latter no folder took */
    int count;
    fl_disk_tier disks[FL_MAX_TIERS - 1];
} fl_tiers;

/* Changes when `text`, or anything that fl_tiers_create() takes from the environment, does. */
uint64_t fl_tiers_settings(const char *text);
/* Reads a list as fl_cache_set_tiers() describes it. NULL is the default. It touches no file. */
fl_status fl_tiers_create(const char *text, fl_tiers **out, fl_error *err);
/* Takes NULL. */
void fl_tiers_release(fl_tiers *tiers);

#endif
