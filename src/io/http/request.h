/* One transfer, from attempt to attempt: what to ask next, and what a reply means. After its
 * creation, its network thread only. */
#ifndef FL_IO_HTTP_REQUEST_H
#define FL_IO_HTTP_REQUEST_H

#include "base/hash.h"
#include "base/thread.h"
#include "io/http/hints.h"
#include "io/http/saved_body.h"
#include "io/http/transfer.h"

#include <curl/curl.h>

#define FL_UNKNOWN UINT64_MAX

typedef enum fl_request_phase {
    FL_ASK_HEAD,  /* for the revision alone */
    FL_ASK_PROBE, /* the same by a GET of one byte, whose failure comes with a reason */
    FL_ASK_BODY,
    FL_ASK_REGION, /* a HEAD of the container */
} fl_request_phase;

typedef enum fl_coding {
    FL_CODING_NONE,
    FL_CODING_GZIP,
    FL_CODING_OTHER
} fl_coding;

/* What has come of the current attempt. */
typedef struct fl_reply {
    int status;
    bool has_head;     /* all of it, and of the last reply if there were redirects */
    bool is_accepted;  /* its body is the object */
    bool asks_again;   /* it has shown a better way to ask, and the request was changed */
    bool may_be_error; /* with the status 200, so its short body is held in `text` */
    bool is_chunked;
    fl_coding coding;
    bool is_stored_as_gzip; /* Google says so, even where it has unpacked the body */
    bool has_inflated_all;
    bool is_unconfirmed; /* only the end of the connection says that its body is whole */
    uint64_t length, range_start, total_bytes; /* or FL_UNKNOWN */
    uint64_t position, end;                    /* in the object: of the next byte, and of its end */
    uint64_t revision_tag, modified_tag, date_tag, retry_after_seconds;
    uint64_t limited_seconds; /* until a rate limit that is spent will be reset, plus 1; or 0 */
    size_t text_size;
    uint8_t text[1024]; /* the start of any other body */
} fl_reply;

typedef struct fl_request {
    fl_transfer *transfer;
    fl_call *call; /* or NULL */
    fl_settings *settings;
    fl_uri uri;
    uint64_t object; /* a hash of the URI and the endpoint, or 0 for a call */

    fl_server server; /* as of the start or the end of the last attempt */

    /* These belong to network.c. */
    struct fl_network_thread *thread;
    struct fl_request *next;
    atomic_bool is_cancelled;
    size_t slot;

    int64_t due_ns;    /* of the next attempt */
    int64_t active_ns; /* when the current one last moved */
    uint64_t sent_bytes;
    size_t header_bytes; /* received in this attempt, redirects included */
    struct curl_slist *sent_headers;
    fl_strings headers; /* of the reply: names and values in turn */
    char curl_message[CURL_ERROR_SIZE];
    char region[FL_REGION_BYTES]; /* of this attempt */
    uint64_t asked_bytes;         /* in its Range, or FL_UNKNOWN to the end; 0 if it has none */
    bool is_secure;               /* its URL is https */
    bool is_authorized, has_bearer_token;
    uint64_t keys_serial;

    char *target;        /* where a redirect has led, to go in place of the first URL; or NULL */
    bool is_target_kept; /* it came from an earlier transfer or phase */
    bool is_elsewhere;   /* it has another scheme, host or port than the first URL */
    bool is_on_way;      /* the next attempt goes there too */
    int hops;
    int64_t target_expiry_ns;
    fl_revision linked; /* that a repository says the target has, as far as it does */

    fl_request_phase phase, phase_after_region;
    bool avoids_range, avoids_head, accepts_gzip;
    bool has_asked_region, has_waited_for_date;
    int dead_targets;      /* remembered redirects that have failed it */
    uint64_t current_tag;  /* which a reply has given, so that a saved body may answer; or 0 */
    uint64_t longest_body; /* of the unconfirmed ones, plus 1; or 0 */
    int unconfirmed_count;
    fl_saved_body *saved_body; /* that this attempt has claimed, or NULL */
    bool saves_body;
    struct z_stream_s *inflater; /* of this attempt, or NULL */
    struct fl_recheck *recheck;  /* while `transfer` is a listing made for the real one */
    char etag[256];              /* of the bytes so far */
    size_t capacity, size_before;
    int failures, expiries, redirects, limits_met; /* since it last made progress */
    int64_t failing_since_ns;
    fl_reply reply;
} fl_request;

fl_status fl_request_create(const fl_uri *uri, fl_transfer *transfer, fl_call *call,
                            fl_request **out, fl_error *err);
void fl_request_free(fl_request *request);

/* Sets the options of a new handle that are the same for all requests. */
bool fl_request_set_up(CURL *easy);

/* These two return FL_PENDING if an attempt is to be made at `due_ns`, and put a failure in the
 * transfer's error. From the first, FL_OK says that the handle is ready to run, and FL_END that the
 * transfer is whole without it. From the second, in retry.c, FL_OK says that it is whole. */
fl_status fl_request_begin(fl_request *request, CURL *easy, fl_arena *scratch);
fl_status fl_request_after_attempt(fl_request *request, CURL *easy, CURLcode code);
/* For a phase that has what it wanted. It returns as fl_request_after_attempt() does. */
fl_status fl_request_end_phase(fl_request *request);
/* The phase that asks for the revision alone. */
fl_request_phase fl_revision_phase(const fl_request *request);

static inline bool fl_revision_is_known(fl_revision revision) {
    return revision.tag || revision.size_bytes;
}

/* redirects.c. This one starts again from the first URL, or sets the target that is remembered for
 * it. False if the URL may redirect, and nobody knows where to. */
bool fl_redirect_recall(fl_request *request);
/* Whether the reply is a redirect to follow. */
bool fl_reply_redirects(const fl_request *request);
/* Makes its location the target. `base` is the URL that gave the reply. */
CURLcode fl_redirect_follow(fl_request *request, const char *base);
/* Remembers the way of a phase that has succeeded. */
void fl_redirect_keep(fl_request *request);
/* For an attempt that has failed, in a way that `may_pass` or not: true if the first URL is to be
 * asked at once for another target. */
bool fl_redirect_leave(fl_request *request, bool may_pass);

/* The digits that the text starts with, or FL_UNKNOWN. */
uint64_t fl_leading_number(fl_slice text);

/* reply.c: libcurl's callbacks. They put a failure in the transfer's status and error. */
size_t fl_reply_on_header(char *line, size_t unit, size_t size, void *request);
size_t fl_reply_on_body(char *data, size_t unit, size_t size, void *request);
/* Takes a held reply for the object after all. */
void fl_reply_accept_held(fl_request *request);
/* For an accepted reply that has ended: FL_OK if it gave all that the phase wants, or FL_PENDING.
 */
fl_status fl_reply_end(fl_request *request, bool is_whole);
/* Frees what the attempt held. The claim of a request that `is_on_way` stays. */
void fl_reply_free(fl_request *request);
/* Gives the phase what it wants from the saved body of that revision. FL_PENDING if that could not
 * be read. */
fl_status fl_reply_from_saved_body(fl_request *request, fl_revision revision);
fl_status fl_fail_changed(fl_error *err);

/* recheck.c: for a transfer that is whole, but has another tag than it was to have. It returns as
 * fl_request_after_attempt() does. */
fl_status fl_recheck_begin(fl_request *request);
/* Takes the status with which any request ends, and returns that of the caller's transfer. */
fl_status fl_recheck_end(fl_request *request, fl_status status);

#endif
