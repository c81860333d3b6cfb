/* WebDataset: tar files in which a run of members with one key is a sample. A member's key is its
 * path up to the first dot of the last component, and the rest, in lower case, names its field. */
#ifndef FL_SOURCES_SHARDS_WEBDATASET_H
#define FL_SOURCES_SHARDS_WEBDATASET_H

#include "base/hash.h"
#include "sources/files/images.h"
#include "sources/shards/format.h"
#include "sources/shards/links.h"

#define FL_KEY_FIELD "__key__"
/* A member before the first sample that names the labels. Other readers pass over such names. It
 * has FL_CLASSES_HEADING, and then a line for each, with "\n" and "\\" as escapes. */
#define FL_CLASSES_MEMBER "__classes__"
#define FL_CLASSES_HEADING "feedline classes 1\n"
#define FL_MAX_MEMBERS 4096                      /* of a sample */
#define FL_MAX_GUNZIPPED_BYTES ((size_t)1 << 29) /* of all the ".gz" members of a sample */

typedef struct fl_webdataset_state {
    bool decodes;
    fl_classes classes;
    fl_tar_links links;
} fl_webdataset_state;

extern const fl_shard_format fl_webdataset_format;

/* A record's digest is the low half of this, from 0, over its members. Fields are in lower case. */
static inline uint64_t fl_digest_member(uint64_t digest, const char *name, uint64_t size_bytes) {
    return fl_hash_text(fl_hash_add(digest, size_bytes), name);
}

typedef struct fl_webdataset_params {
    fl_shard_params shards;
    bool decode;
} fl_webdataset_params;

#endif
