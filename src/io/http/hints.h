/* What replies have taught this process about servers and objects. The tables are bounded, and to
 * forget an entry costs one request. The network threads only. */
#ifndef FL_IO_HTTP_HINTS_H
#define FL_IO_HTTP_HINTS_H

#include "io/http/provider.h"

enum {
    FL_SERVER_ANSWERS = 1,
    FL_SERVER_SENDS_RANGES = 2,
    FL_SERVER_REDIRECTS = 4,
    FL_SERVER_TRANSCODES = 8, /* it unpacks stored gzip for a client that does not accept that */
    FL_SERVER_DATES_EACH_REPLY = 16, /* its Last-Modified is always the time of the reply */
};

/* A host, or a container at an endpoint. */
typedef struct fl_server {
    uint64_t key;
    unsigned traits;
    char region[FL_REGION_BYTES];
    int64_t resume_ns; /* until then, its rate limit is spent */
} fl_server;

/* Adds traits, and a region unless that is NULL, to what is known of the server with this key. Then
 * it copies all of that into *server. */
void fl_server_update(fl_server *server, unsigned traits, const char *region);

/* Keeps all requests from the server until then. True if they were not waiting already. */
bool fl_server_pause(fl_server *server, int64_t resume_ns);

/* Whether it is known where the URL of a revision leads. A zeroed *revision stands for any, and is
 * filled in. *target is the end of the redirects, for fl_free(), or NULL. */
bool fl_redirect_find(uint64_t object, fl_revision *revision, char **target);
void fl_redirect_remember(uint64_t object, fl_revision revision, const char *target,
                          int64_t expiry_ns);
/* Forgets it if it is `target`, or if that is NULL. */
void fl_redirect_forget(uint64_t object, const char *target);

/* The tag with which a revision is served, where a listing gives it another; or 0. If it has none
 * yet, it gets `tag`, which may be 0. */
uint64_t fl_served_tag(uint64_t object, fl_revision listed, uint64_t tag);

#endif
