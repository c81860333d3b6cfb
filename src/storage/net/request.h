/* One transfer, from attempt to attempt: what to ask next, and what a reply means. After its
 * creation, the network thread only. */
#ifndef FL_STORAGE_NET_REQUEST_H
#define FL_STORAGE_NET_REQUEST_H

#include "storage/net/network.h"

#include <curl/curl.h>

#define FL_UNKNOWN UINT64_MAX

typedef enum fl_request_step {
    FL_ASK_HEAD,  /* for the revision alone */
    FL_ASK_PROBE, /* the same by a GET of one byte, whose failure comes with a reason */
    FL_ASK_BODY,
} fl_request_step;

/* What has come of the current attempt. */
typedef struct fl_reply {
    int status;
    bool has_head;    /* all of it, and of the last reply if there were redirects */
    bool is_accepted; /* its body is the object */
    bool is_chunked;
    uint64_t length, range_start, total_bytes; /* or FL_UNKNOWN */
    uint64_t position, end;                    /* in the object: of the next byte, and of its end */
    uint64_t modified_tag, retry_after_seconds;
    char etag[FL_ETAG_BYTES], region[FL_REGION_BYTES];
    size_t text_size;
    uint8_t text[1024]; /* the start of any other body */
} fl_reply;

typedef struct fl_request {
    fl_transfer *transfer;
    fl_call *call; /* or NULL */
    fl_settings *settings;
    fl_uri uri;

    /* These belong to network.c. */
    struct fl_request *next;
    atomic_bool is_cancelled;
    size_t slot;

    int64_t due_ns;    /* of the next attempt */
    int64_t active_ns; /* when the current one last moved */
    uint64_t sent_bytes;
    size_t header_bytes; /* received in this attempt, redirects included */
    struct curl_slist *headers;
    char curl_message[CURL_ERROR_SIZE];
    char region[FL_REGION_BYTES];
    bool is_signed;
    uint64_t keys_serial;

    fl_request_step step;
    bool avoids_range;
    char etag[FL_ETAG_BYTES]; /* of the bytes so far */
    size_t capacity, size_before;
    int failures, expiries, redirects; /* since it last made progress */
    int64_t failing_since_ns;
    fl_reply reply;
} fl_request;

fl_status fl_request_create(fl_transfer *transfer, fl_call *call, fl_request **out, fl_error *err);
void fl_request_free(fl_request *request);

/* Sets the options of a new handle that are the same for all requests. */
bool fl_request_set_up(CURL *easy);

/* These two return FL_PENDING if an attempt is to be made at `due_ns`, and put a failure in the
 * transfer's error. FL_OK says that the handle is ready to run, and that the transfer is whole. */
fl_status fl_request_begin(fl_request *request, CURL *easy, fl_arena *scratch);
fl_status fl_request_judge(fl_request *request, CURL *easy, CURLcode code);

/* reply.c: libcurl's callbacks. They put a failure in the transfer's status and error. */
size_t fl_reply_on_header(char *line, size_t unit, size_t size, void *request);
size_t fl_reply_on_body(char *data, size_t unit, size_t size, void *request);
/* For an accepted reply that has ended: FL_OK if it gave all that the step wants, or FL_PENDING. */
fl_status fl_reply_end(fl_request *request, bool is_whole);
fl_status fl_fail_changed(fl_error *err);

#endif
