/* Fills a segment from the disk tiers, and from the network what they lack, which it then stores.
 * Everything here is called under the remote cache's lock, once its group has been started. */
#ifndef FL_IO_TIERS_FILL_H
#define FL_IO_TIERS_FILL_H

#include "io/tiers/remote_cache.h"

typedef struct fl_fill_spec {
    const char *uri;
    fl_edition edition;
    uint64_t begin, end; /* within one block */
    /* The revision is not known. If a tier has the object, the server is asked for the revision
     * alone, and the segment stays empty. Otherwise the range is cut to the object's size. */
    bool is_lookup;
    bool is_in_memory; /* for a lookup: the memory tier has the object */
    bool is_staged, is_ahead;
    bool is_transient;    /* it is not to be stored */
    bool may_hold_secret; /* no disk tier gets it if it has a signed URL or a password */
    bool is_delayed;      /* for a moment, so that its neighbours can join it */
} fl_fill_spec;

/* The segment is findable, and held by its fill alone. */
fl_status fl_fill_start(fl_remote_cache *cache, const fl_fill_spec *spec, fl_segment **out,
                        fl_error *err);
/* Whether the segment's range may still be widened. */
bool fl_fill_is_open(const fl_segment *segment);
/* Makes a segment's fill end soon. Nobody new will find the segment. */
void fl_fill_cancel(fl_remote_cache *cache, fl_segment *segment);

#endif
