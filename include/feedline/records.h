/* TFRecord, LMDB and line files, and keeping the results of steps. Include <feedline/feedline.h>,
 * and not this file. */
#ifndef FEEDLINE_RECORDS_H
#define FEEDLINE_RECORDS_H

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

/* Keeps each row as it is after the steps so far, so that they run once. It refuses a stream, and
 * steps that may be random, which includes those of fl_dataset_map_fn(). */
FL_API fl_status fl_dataset_cache(const fl_dataset *data, const fl_step_cache_options *options,
                                  fl_dataset **out, fl_error *err);

#endif
