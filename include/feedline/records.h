/* TFRecord, LMDB and line files, and keeping the results of operations. Include
 * <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_RECORDS_H
#define FEEDLINE_RECORDS_H

#include "shards.h"

/* A field to take from each record. Its type is a word, such as "int64" or "text", and may have a
 * shape in which one size is free: "int64[3]", "float32[?, 4]". A batch lists such arrays. */
typedef struct fl_record_field {
    const char *name;
    const char *type;
} fl_record_field;

typedef struct fl_tfrecord_options {
    size_t size;
    /* Of int64, float32, bytes or text. NULL takes all, with the types of the first records.
     * A list, such as "bytes[?]", is an FL_KIND_OPAQUE that Python can unpickle: 4 bytes, then for
     * each item a letter, its size as 4 little-endian bytes and its content, and then "e.". */
    const fl_record_field *features;
    size_t feature_count;
    bool raw; /* gives the one field "record", with bytes of any kind */
} fl_tfrecord_options;
#define FL_TFRECORD_OPTIONS_INIT                                                                   \
    { sizeof(fl_tfrecord_options), NULL, 0, false }

/* The tf.Example records of TFRecord files, as feedline/shards.h describes. */
FL_API fl_status fl_dataset_tfrecord(const char *const *patterns, size_t count,
                                     const fl_shard_options *shards,
                                     const fl_tfrecord_options *options, fl_dataset **out,
                                     fl_error *err);

typedef enum fl_lines_format {
    FL_LINES_AUTO =
        0, /* JSON if there are `fields`, or the files end in .jsonl, .ndjson or .json */
    FL_LINES_TEXT = 1, /* each line as the field "text" */
    FL_LINES_JSON = 2, /* each line that is not blank is an object, whose keys are the fields */
} fl_lines_format;

typedef struct fl_lines_options {
    size_t size;
    fl_lines_format format;
    /* Of text, json, bool, int64, float32 or float64. NULL takes all, as for TFRecord. */
    const fl_record_field *fields;
    size_t field_count;
} fl_lines_options;
#define FL_LINES_OPTIONS_INIT                                                                      \
    { sizeof(fl_lines_options), FL_LINES_AUTO, NULL, 0 }

/* The lines of UTF-8 files, as feedline/shards.h describes. */
FL_API fl_status fl_dataset_lines(const char *const *patterns, size_t count,
                                  const fl_shard_options *shards, const fl_lines_options *options,
                                  fl_dataset **out, fl_error *err);

typedef enum fl_lmdb_format {
    FL_LMDB_AUTO = 0,  /* Datum if the first value is one */
    FL_LMDB_RAW = 1,   /* "key" and "value", as bytes */
    FL_LMDB_DATUM = 2, /* Caffe's: "key", "image" or "data", and "label" */
} fl_lmdb_format;

typedef struct fl_lmdb_options {
    size_t size;
    fl_lmdb_format format;
    bool bgr_to_rgb;      /* reverses the three channels of a Datum's pixels */
    const char *database; /* a named database in the file, or NULL for the main one */
    fl_progress_fn progress;
    void *progress_user;
} fl_lmdb_options;
#define FL_LMDB_OPTIONS_INIT                                                                       \
    { sizeof(fl_lmdb_options), FL_LMDB_AUTO, false, NULL, NULL, NULL }

/* The records of an LMDB file, or of the data.mdb in a folder, in the order of their keys. It takes
 * no lock, so nothing may write to the database meanwhile. */
FL_API fl_status fl_dataset_lmdb(const char *path, const fl_lmdb_options *options, fl_dataset **out,
                                 fl_error *err);

typedef enum fl_step_store {
    FL_STEP_STORE_AUTO = 0, /* the disk, where a later run could tell the results apart */
    FL_STEP_STORE_DISK = 1, /* the cache folder, which ranks and later runs share */
    FL_STEP_STORE_MEMORY = 2,
} fl_step_store;

typedef struct fl_step_cache_options {
    size_t size;
    fl_step_store store;
    /* FL_AUTO is a quarter of this rank's memory, or on disk, the cache folder's own limit. */
    int64_t limit_bytes;
    const char *key; /* results under one key are never used under another; or NULL */
} fl_step_cache_options;
#define FL_STEP_CACHE_OPTIONS_INIT                                                                 \
    { sizeof(fl_step_cache_options), FL_STEP_STORE_AUTO, FL_AUTO, NULL }

/* Keeps each row as it is after the operations so far, so that they run once. It refuses a stream,
 * and operations that may be random, which includes those of fl_dataset_map_fn(). */
FL_API fl_status fl_dataset_cache(const fl_dataset *data, const fl_step_cache_options *options,
                                  fl_dataset **out, fl_error *err);

#endif
