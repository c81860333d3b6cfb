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
    const char *index;  /* the path or URI of a portable index, or NULL */
    int32_t stream;     /* 1 for a stream, 0 for a table, or FL_AUTO */
    int32_t interleave; /* of a stream: the shards that a rank reads at a time, or FL_AUTO */
    fl_progress_fn progress;
    void *progress_user;
} fl_shard_options;
#define FL_SHARD_OPTIONS_INIT                                                                      \
    { sizeof(fl_shard_options), NULL, FL_AUTO, FL_AUTO, NULL, NULL }

#endif
