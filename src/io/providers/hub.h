/* The Hugging Face Hub: hf://[datasets/]OWNER/NAME[@REVISION]/PATH. Any thread. */
#ifndef FL_IO_PROVIDERS_HUB_H
#define FL_IO_PROVIDERS_HUB_H

#include "io/http/provider.h"

enum {
    FL_COMMIT_BYTES = 41, /* with its zero */
    FL_HUB_REVISION_BYTES = 256,
};

/* The commit that the URI's branch, tag or pull request stands for now. It may wait for the Hub. */
fl_status fl_hub_find_commit(const char *uri, char commit[FL_COMMIT_BYTES], fl_error *err);

/* ---- hub_uri.c ---- */

typedef struct fl_hub_name {
    const char *kind; /* "datasets", "models" or "spaces" */
    fl_slice owner, name;
    char revision[FL_HUB_REVISION_BYTES]; /* as git knows it */
    char path[FL_LOCAL_PATH_BYTES];       /* from its slash on, without "." and ".." */
} fl_hub_name;

void fl_hub_split(fl_uri *uri);
bool fl_hub_is_pinned(const fl_uri *uri);
bool fl_hub_is_commit(fl_slice text);
/* Refuses a malformed URI. Nothing in *out leads out of a folder that it is joined to. */
fl_status fl_hub_parse(const fl_uri *uri, fl_hub_name *out, fl_error *err);

/* ---- hub_json.c ---- */

/* A page of the tree API. Its folders become prefixes. */
fl_status fl_hub_parse_page(fl_bytes body, const fl_strings *headers, fl_page *out, fl_error *err);
/* The list of a commit's files that huggingface_hub keeps, as trees/COMMIT.json. */
fl_status fl_hub_parse_tree(fl_bytes body, fl_page *out, fl_error *err);
/* What the API says of a revision. */
fl_status fl_hub_parse_commit(fl_bytes body, char commit[FL_COMMIT_BYTES], fl_error *err);

/* ---- hub_cache.c: huggingface_hub's cache, which is only read. `own` in settings is its path ----
 */

bool fl_hub_find_copy(const fl_uri *uri, const fl_settings *settings, fl_revision *revision,
                      char path[FL_LOCAL_PATH_BYTES]);
fl_status fl_hub_list_copy(const fl_uri *uri, const fl_settings *settings, fl_page *out,
                           fl_error *err);
/* The commit that it last saw a revision at. */
bool fl_hub_read_ref(const fl_settings *settings, const fl_hub_name *name, const char *revision,
                     char commit[FL_COMMIT_BYTES]);

#endif
