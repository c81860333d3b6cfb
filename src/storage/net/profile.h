/* One profile of ~/.aws/config or ~/.aws/credentials. In every build. Any thread. */
#ifndef FL_STORAGE_NET_PROFILE_H
#define FL_STORAGE_NET_PROFILE_H

#include "data/strings.h"

/* The values lie in the text of the files. One that is not set is empty. */
typedef struct fl_profile {
    bool is_found;
    fl_slice access_key, secret_key, session_token;
    fl_slice region, endpoint, s3_endpoint, ca_bundle;
    fl_slice addressing_style; /* "path", "virtual" or "auto" */
    fl_slice role, services;
} fl_profile;

/* Adds to *profile what the file says about the profile `name`. Like the AWS tools, it knows no
 * quotes and no comment at the end of a line. It passes over lines that mean nothing to it. */
void fl_profile_read(fl_profile *profile, fl_slice text, bool is_config, const char *name);

#endif
