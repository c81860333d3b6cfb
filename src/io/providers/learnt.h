/* What replies have taught this process about servers and objects. The tables are bounded, and to
 * forget an entry costs one request. A pointer lasts until the next call. The network thread only.
 */
#ifndef FL_IO_PROVIDERS_LEARNT_H
#define FL_IO_PROVIDERS_LEARNT_H

#include "data/extent.h"
#include "io/providers/settings.h"
#include "io/providers/uri.h"

/* A bucket or a host. */
typedef struct fl_server {
    uint64_t key;
    bool has_answered, has_sent_range, has_redirected;
    bool transcodes;       /* it unpacks stored gzip for a client that does not accept that */
    bool dates_each_reply; /* its Last-Modified is always the time of the reply */
    char region[FL_REGION_BYTES];
} fl_server;

fl_server *fl_server_of(const fl_settings *settings, const fl_uri *uri);

/* One revision of an object. */
typedef struct fl_object_note {
    uint64_t object, used_at;
    fl_revision revision;
    bool is_located;     /* a GET has shown where its URL leads */
    char *target;        /* the end of its redirects, or NULL; from fl_alloc() */
    uint64_t served_tag; /* its own, where a listing gives it another; or 0 */
} fl_object_note;

/* The note on whichever revision has one, or NULL. */
fl_object_note *fl_object_note_find(uint64_t object);
/* The note on this revision, which is blank if it is new. */
fl_object_note *fl_object_note_add(uint64_t object, fl_revision revision);
/* Forgets where the URL leads. */
void fl_object_note_unlocate(fl_object_note *note);

#endif
