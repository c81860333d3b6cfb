/* Fills a piece from the folders, and from the network what they lack, which it then stores.
 * Everything here is called under the depot's lock. */
#ifndef FL_IO_TIERS_LOAD_H
#define FL_IO_TIERS_LOAD_H

#include "io/tiers/depot.h"

typedef struct fl_order_slip {
    const char *uri;
    fl_edition edition;
    uint64_t begin, end; /* within one block */
    /* The revision is not known. If a folder has the object, the server is asked for the revision
     * alone, and the piece lands empty. Otherwise the range is cut to the object's size. */
    bool is_probe;
    bool is_in_memory; /* so a probe asks for the revision alone */
    bool is_staged, is_ahead;
    bool is_transient; /* it is not to be stored */
    bool is_discreet;  /* no folder gets it if a URL in it may hold a secret */
    bool lingers;      /* for a moment, so that its neighbours can join it */
} fl_order_slip;

/* The piece is findable, and held by its load alone. */
fl_status fl_load_start(fl_depot *depot, const fl_order_slip *slip, fl_piece **out, fl_error *err);
/* Whether the piece's range may still be widened. */
bool fl_load_is_open(const fl_piece *piece);
/* Makes a piece that is loading land soon. Nobody new will find it. */
void fl_load_cancel(fl_depot *depot, fl_piece *piece);

void fl_waiter_wake(fl_depot *depot, fl_waiter *waiter);

#endif
