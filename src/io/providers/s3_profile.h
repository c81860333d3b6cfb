/* One profile of ~/.aws/config or ~/.aws/credentials. Any thread. */
#ifndef FL_IO_PROVIDERS_S3_PROFILE_H
#define FL_IO_PROVIDERS_S3_PROFILE_H

#include "data/strings.h"

/* The values lie in the text of the files. One that is not set is empty. */
typedef struct fl_profile {
    bool is_found;
    /* Keys come from one file or the other, never partly from each. */
    struct fl_profile_keys {
        fl_slice access_key, secret_key, session_token, security_token, account;
    } in_config, in_credentials;
    fl_slice region, endpoint, s3_endpoint, ca_bundle, services;
    fl_slice addressing_style; /* "path", "virtual" or "auto" */
    fl_slice uses_fips, uses_dualstack, s3_uses_dualstack, ignores_endpoints;
    /* Each is set if the profile names such a source of keys, which only the callback can ask. */
    fl_slice role, sign_on, helper;
} fl_profile;

/* Adds to *profile what the file says about the profile `name`. Like the AWS tools, it knows no
 * quotes and no comment at the end of a line. It passes over lines that mean nothing to it. */
void fl_profile_read(fl_profile *profile, fl_slice text, bool is_config, const char *name);

#endif
