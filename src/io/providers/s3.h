/* The parts of the S3 provider. Any thread. */
#ifndef FL_IO_PROVIDERS_S3_H
#define FL_IO_PROVIDERS_S3_H

#include "io/providers/xml.h"

#include <time.h>

enum {
    FL_SHA256_TEXT_BYTES = 65
};

/* The `own` of its settings. */
typedef struct fl_s3_options {
    const char *addressing_style;
    bool uses_fips, uses_dualstack;
} fl_s3_options;

void fl_s3_configure(fl_settings *settings);
/* Sets only the certificate authorities, if the AWS settings name some. */
void fl_s3_configure_authorities(fl_settings *settings);
/* Whether it can be a part of a host name and of a signature. */
bool fl_s3_is_region(const char *text);
/* The domain of Amazon's partition that has the region, such as "amazonaws.com". */
const char *fl_s3_domain(const char *region);

/* The part of `classify` that goes by the <Error> in the body. */
void fl_s3_classify_body(fl_refusal *refusal);

/* As `authorize`, with Signature Version 4. The attempt's query is encoded and sorted, with '='
 * after each name. */
bool fl_s3_sign(const fl_attempt *attempt, const fl_keys *keys, time_t now,
                const char *headers[FL_MAX_AUTH_HEADERS], fl_arena *arena);
bool fl_sha256_text(fl_bytes data, char out[FL_SHA256_TEXT_BYTES]);

fl_status fl_s3_parse_page(fl_bytes xml, const fl_strings *headers, fl_page *out, fl_error *err);

fl_status fl_s3_put(const char *uri, fl_bytes content, fl_error *err);

#endif
