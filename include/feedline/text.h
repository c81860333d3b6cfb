/* Token sources, and packing. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_TEXT_H
#define FEEDLINE_TEXT_H

/* ---- Files of tokens ---- */

typedef struct fl_tokens_options {
    size_t size;
    int64_t length;     /* of a window; 0 gives whole documents */
    int64_t stride;     /* from one window to the next; 0 is `length` */
    int64_t max_length; /* cuts documents to this many tokens; 0 leaves them whole */
    bool targets;       /* adds "targets": the window that starts one token later */
    bool has_dtype;     /* a raw file needs it, and any other file must agree with it */
    fl_dtype dtype;
} fl_tokens_options;
#define FL_TOKENS_OPTIONS_INIT                                                                     \
    { sizeof(fl_tokens_options), 0, 0, 0, false, false, FL_UINT16 }

/* Raw .bin, .npy, or Megatron's or fairseq's .bin and .idx, as "input_ids" (int64). No window runs
 * from one file into the next. A file that changes while it is in use gives FL_ERR_CHANGED.
 */
FL_API fl_status fl_dataset_tokens(const char *const *patterns, size_t count,
                                   const fl_tokens_options *options, fl_dataset **out,
                                   fl_error *err);

/* ---- Lengths ---- */

typedef struct fl_length_filter {
    size_t size;
    const char *const *fields; /* NULL takes all ragged fields of tokens */
    size_t field_count;
    int64_t minimum, maximum;
    double ratio; /* the most that a row's longest field may be of its shortest; 0 is any */
} fl_length_filter;
#define FL_LENGTH_FILTER_INIT                                                                      \
    { sizeof(fl_length_filter), NULL, 0, 0, INT64_MAX, 0 }

/* The rows whose fields all have `minimum` to `maximum` tokens. It reads indexes only. */
FL_API fl_status fl_dataset_filter_length(const fl_dataset *data, const fl_length_filter *filter,
                                          fl_dataset **out, fl_error *err);

typedef struct fl_pack_tokens_options {
    size_t size;
    /* NULL takes "input_ids" and the other vectors of integers, or the only field of tokens. */
    const char *field;
    int64_t pad_value;
    const char *const *aligned; /* with `field`: more fields, which have a value for each token */
    size_t aligned_count;
    bool wraps;        /* documents lie end to end, and are cut wherever a row is full */
    bool makes_labels; /* adds "labels", if there are none: the tokens */
} fl_pack_tokens_options;
#define FL_PACK_TOKENS_OPTIONS_INIT                                                                \
    { sizeof(fl_pack_tokens_options), NULL, 0, NULL, 0, false, false }

/* Packs documents into rows of `length` tokens: the fields themselves, "segment_ids" (from 1, and 0
 * in the padding) and "position_ids". Labels are -100 at a document's first token and in the
 * padding. Unless it wraps, only a document that is longer than a row is split, and one with labels
 * is refused then. If `data` is shuffled, the packed rows are. */
FL_API fl_status fl_dataset_pack_tokens(const fl_dataset *data, int64_t length,
                                        const fl_pack_tokens_options *options, fl_dataset **out,
                                        fl_error *err);

/* ---- Text ---- */

/* Takes the ids of one text after another. */
typedef struct fl_token_sink fl_token_sink;
FL_API fl_status fl_token_sink_add(fl_token_sink *sink, const uint32_t *ids, size_t count,
                                   fl_error *err);

/* The caller's tokenizer. */
typedef struct fl_tokenizer {
    size_t size;
    /* Calls fl_token_sink_add() once for each text, in order. The texts are valid UTF-8. It must
     * depend on nothing but `identity`. To fail, write err->message and return FL_ERR_CALLBACK. */
    fl_status (*encode)(void *user, const fl_value *texts, size_t count, fl_token_sink *sink,
                        fl_error *err);
    void *user;
    const char *identity; /* tells it from every other tokenizer, in the cache's keys */
    int64_t bos, eos;     /* ids to put around each text, or -1 */
    int64_t max_length;   /* cuts texts to fit in this many tokens, with those two; or 0 */
} fl_tokenizer;
#define FL_TOKENIZER_INIT                                                                          \
    { sizeof(fl_tokenizer), NULL, NULL, NULL, -1, -1, 0 }

typedef struct fl_text_column {
    const char *name;
    const char *const *patterns; /* of UTF-8 files, which may be compressed */
    size_t count;
    const char *json_key; /* for JSON Lines, the string to take from each object; else NULL */
    const fl_tokenizer *tokenizer;
} fl_text_column;

typedef struct fl_text_options {
    size_t size;
    fl_progress_fn progress; /* counts the lines of all columns */
    void *progress_user;
} fl_text_options;
#define FL_TEXT_OPTIONS_INIT                                                                       \
    { sizeof(fl_text_options), NULL, NULL }

/* A row a line, and a ragged int64 field a column. The n-th files of all columns must have the same
 * number of lines. What is not in the cache is tokenized during this call, on this thread. */
FL_API fl_status fl_dataset_tokenized_text(const fl_text_column *columns, size_t count,
                                           const fl_text_options *options, fl_dataset **out,
                                           fl_error *err);

/* Tokenizes the text `field` of a table's rows in the same way, and puts the ragged field `into` in
 * its place. The other fields stay. */
FL_API fl_status fl_dataset_tokenize_rows(const fl_dataset *data, const char *field,
                                          const char *into, const fl_tokenizer *tokenizer,
                                          const fl_text_options *options, fl_dataset **out,
                                          fl_error *err);

/* After fl_dataset_batch(): tokenizes each batch's `field`, in one call, into the ragged field
 * `into`. `encode` runs on many threads at once. `release` gets the tokenizer's `user`, and is as
 * in fl_dataset_arrays(). */
FL_API fl_status fl_dataset_tokenize(const fl_dataset *data, const char *field, const char *into,
                                     const fl_tokenizer *tokenizer, void (*release)(void *user),
                                     fl_dataset **out, fl_error *err);

#endif
