/* Where an s3:// URI leads, and AWS Signature Version 4. Any thread. */
#ifndef FL_IO_PROVIDERS_SIGN_H
#define FL_IO_PROVIDERS_SIGN_H

#include "io/providers/settings.h"
#include "io/providers/uri.h"

#include <time.h>

#define FL_SHA256_TEXT_BYTES 65

typedef struct fl_s3_request {
    const char *method;
    const char *scheme, *host, *path; /* the path is encoded */
    const char *query;                /* encoded and sorted, with '=' after each name; or "" */
    const char *region;
    const char *body_hash; /* NULL for an empty body */
} fl_s3_request;

/* The domain of Amazon's partition that has the region, such as "amazonaws.com". */
const char *fl_s3_domain(const char *region);
/* Sets the scheme, the host and the path, given the region. False if memory ran out. */
bool fl_s3_address(fl_s3_request *request, const fl_settings *settings, const fl_uri *uri,
                   fl_arena *arena);

/* Writes the lines of the headers that sign it, and returns their count; 0 if memory ran out. The
 * request must also carry its host as it is. */
size_t fl_s3_sign(const fl_s3_request *request, const fl_keys *keys, time_t now,
                  const char *headers[4], fl_arena *arena);

bool fl_sha256_text(fl_bytes data, char out[FL_SHA256_TEXT_BYTES]);

#endif
