/* Records in shards, and WebDataset's. Include <feedline/feedline.h>, and not this file.
 *
 * A source takes patterns, whose shards it reads in turn. Each is a path or a URI of a shard or of
 * a folder of them, and may have ranges ({000..127}), lists ({a,b}), wildcards (* ? [a-z] **) and
 * "::" between several. A backslash makes the next character plain.
 *
 * Shards that are local and not compressed make a table, which is indexed on first use. So do those
 * that are given an `index`. Any others make a stream. */
#ifndef FEEDLINE_SHARDS_H
#define FEEDLINE_SHARDS_H

typedef struct fl_shard_options {
    size_t size;
    const char *index; /* the path or URI of a portable index, or NULL */
    int32_t stream;    /* 1 for a stream, 0 for a table, or FL_AUTO */
    int32_t
        interleave; /* of a stream: the 1 to 64 shards that a rank reads at a time, or FL_AUTO */
    fl_progress_fn progress;
    void *progress_user;
} fl_shard_options;
#define FL_SHARD_OPTIONS_INIT                                                                      \
    { sizeof(fl_shard_options), NULL, FL_AUTO, FL_AUTO, NULL, NULL }

/* Tar shards, as the field "__key__" (text) and a field for each extension of a sample's members.
 * With `decode`, those of .cls, .txt, .json, .npy and .gz are decoded. The rest are bytes. */
FL_API fl_status fl_dataset_webdataset(const char *const *patterns, size_t count, bool decode,
                                       const fl_shard_options *options, fl_dataset **out,
                                       fl_error *err);

/* Writes the portable index of the shards that `data` reads, of any format, to a path or a bucket's
 * URI. It replaces only another index. What an interrupted call has read, the next takes from the
 * cache. `progress` may be NULL. */
FL_API fl_status fl_write_index(const fl_dataset *data, const char *uri, fl_progress_fn progress,
                                void *user, fl_error *err);

typedef struct fl_pack_options {
    size_t size;
    uint64_t seed;             /* of the shuffle */
    int64_t samples_per_shard; /* at most; the shards are of even length */
    /* Stores JPEGs whose shorter side is at most this many pixels; 0 stores the files as they are.
     */
    int32_t resize;
    int32_t quality; /* of those JPEGs, from 1 to 100 */
    int32_t threads;
    bool overwrite;   /* may replace what an earlier call wrote */
    const char *root; /* a folder to leave out of the stored paths, or NULL */
    /* If given, a bad sample is reported here, on the calling thread, and left out. */
    void (*skipped)(void *user, const fl_error *error);
    fl_progress_fn progress;
    void *user;
} fl_pack_options;
#define FL_PACK_OPTIONS_INIT                                                                       \
    { sizeof(fl_pack_options), 0, 1000, 0, 90, FL_AUTO, false, NULL, NULL, NULL, NULL }

/* Writes a table with the field "image" (a file's bytes) to a folder, local or remote, as shuffled
 * WebDataset shards and then their index, feedline.index. Each file appears whole or not at all. */
FL_API fl_status fl_write_shards(const fl_dataset *data, const char *folder,
                                 const fl_pack_options *options, fl_error *err);

#endif
