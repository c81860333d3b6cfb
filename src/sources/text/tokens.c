/* Files of tokens, as windows or as documents. */
#include "sources/text/tokens.h"

#include "base/hash.h"
#include "base/parallel.h"
#include "base/search.h"
#include "kernels/widen.h"
#include "sources/shards/patterns.h"
#include "sources/slices.h"

#include <inttypes.h>

/* A process may have about 65,000 mappings. Later files are read. */
#define MOST_MAPPED_FILES 8192
/* As int64, this is as much as one read may have. */
#define MOST_DOCUMENT_TOKENS (INT64_C(1) << 28)
/* Opening a file is mostly waiting for a server. */
#define OPENING_THREADS 16

typedef struct token_table {
    fl_documents base;
    fl_tokens_options options;
    fl_token_file *files;
    int64_t *starts; /* each file's first row */
    size_t count;
    fl_warmth warmth;
    char location[1200];
} token_table;

fl_status fl_append_tokens(const fl_table *table, int64_t length, fl_sample *sample, int64_t **ids,
                           fl_error *err) {
    *ids = sample->places ? sample->places[sample->count]
                          : fl_arena_alloc(sample->arena, (size_t)length, sizeof **ids);
    if (!*ids)
        return fl_fail_memory(err);
    return fl_sample_append(sample, table->schema.fields[sample->count].name,
                            fl_tokens_value(length, *ids), err);
}

int64_t fl_measure_document(const fl_table *table, int64_t row, size_t index) {
    const fl_documents *self = (const fl_documents *)table;
    return self->locate(self, row, index).count;
}

const fl_documents *fl_as_documents(const fl_table *table) {
    return table->ops->measure == fl_measure_document ? (const fl_documents *)table : NULL;
}

static fl_token_run locate(const fl_documents *base, int64_t row, size_t index) {
    (void)index;
    const token_table *self = (const token_table *)base;
    const fl_tokens_options *options = &self->options;
    int64_t found = fl_last_at_most(self->starts, (int64_t)self->count, row);
    row -= self->starts[found];
    if (options->length)
        return fl_token_file_run(&self->files[found], row * options->stride,
                                 options->length + options->targets);
    fl_token_run run = fl_token_file_document(&self->files[found], row);
    if (options->max_length)
        run.count = FL_MIN(run.count, options->max_length);
    return run;
}

/* Stored tokens on their way into the fields of a sample. */
typedef struct widening {
    fl_bytes stored;
    fl_dtype dtype;
    size_t length;
    int64_t *ids, *targets; /* the second may be NULL */
} widening;

static fl_status append_fields(const token_table *self, const fl_token_run *run, fl_sample *sample,
                               widening *job, fl_error *err) {
    const fl_table *table = &self->base.table;
    int64_t length = run->count - self->options.targets;
    job->dtype = run->dtype;
    job->length = (size_t)length;
    FL_TRY(fl_append_tokens(table, length, sample, &job->ids, err));
    return self->options.targets ? fl_append_tokens(table, length, sample, &job->targets, err)
                                 : FL_OK;
}

static void widen(void *user) {
    const widening *job = user;
    fl_widen(job->dtype, job->stored.data, job->length, job->ids);
    if (job->targets) /* which start one token later */
        fl_widen(job->dtype, job->stored.data + fl_dtype_bytes(job->dtype), job->length,
                 job->targets);
}

static fl_status load(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    fl_token_run run = locate((const fl_documents *)table, row, 0);
    sample->key = run.file->name;
    if (run.count > MOST_DOCUMENT_TOKENS)
        return fl_fail(err, FL_ERR_LIMIT,
                       "the document has %" PRId64 " tokens, past the limit of %" PRId64
                       "; take it in parts with length or pack, or cut it with max_length",
                       run.count, MOST_DOCUMENT_TOKENS);
    widening job = {.stored = fl_token_run_mapped(&run, sample->arena)};
    if (!job.stored.data)
        return fl_token_run_load(&run, job.stored, "input_ids", sample, err);
    /* Widening is the copy out of the mapping. A copy before it would cost a fifth of the rate. */
    sample->is_unpacked = true;
    FL_TRY(append_fields((const token_table *)table, &run, sample, &job, err));
    return fl_mapped_convert(run.file->mapping, &job.stored, widen, &job, sample->arena, err);
}

static fl_status unpack(const fl_table *table, int64_t row, fl_sample *sample, fl_error *err) {
    const token_table *self = (const token_table *)table;
    fl_token_run run = locate(&self->base, row, 0);
    widening job = {0};
    FL_TRY(fl_token_run_bytes(&run, sample->fields, &job.stored.data, err));
    sample->count = 0;
    FL_TRY(append_fields(self, &run, sample, &job, err));
    widen(&job);
    return FL_OK;
}

static void close_table(fl_table *table) {
    token_table *self = (token_table *)table;
    for (size_t i = 0; i < self->count; i++)
        fl_token_file_close(&self->files[i]);
    fl_free(self->files);
    fl_free(self->starts);
}

static fl_status check_options(const fl_tokens_options *options, fl_error *err) {
    if (options->length < 0 || options->length > FL_MAX_ROW_TOKENS)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "tokens: length must be from 1 to %" PRId64 ", not %" PRId64,
                       FL_MAX_ROW_TOKENS, options->length);
    if (options->stride < 0 || options->max_length < 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "tokens: stride and max_length cannot be negative");
    if (!options->length && (options->stride || options->targets))
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "tokens: stride and targets are for windows; give their length");
    if (options->length && options->max_length)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "tokens: max_length cuts documents; leave out either it or length");
    if (options->has_dtype && !fl_dtype_is_whole(options->dtype))
        return fl_fail(err, FL_ERR_ARGUMENT, "tokens: dtype must be a type of integer");
    return FL_OK;
}

/* A pattern such as "*" finds both files of a pair, of which one is enough. */
static bool is_index_of_another(fl_slice path, const fl_string_set *stems) {
    return path.size > 4 && fl_ends_with(path, ".idx") &&
           fl_string_set_find(stems, (fl_slice){path.data, path.size - 4}) >= 0;
}

/* Sets each file's `uri` to the path that it will be opened by. */
static fl_status list_files(token_table *self, const fl_strings *paths, fl_string_set *stems,
                            fl_error *err) {
    self->files = fl_alloc_zeroed(paths->count, sizeof *self->files);
    self->starts = fl_alloc(paths->count, sizeof *self->starts);
    if (!self->files || !self->starts)
        return fl_fail_memory(err);
    for (size_t i = 0; i < paths->count; i++) {
        fl_slice path = fl_strings_get(paths, i);
        if (path.size > 4 && fl_ends_with(path, ".bin") &&
            fl_string_set_add(stems, (fl_slice){path.data, path.size - 4}) < 0)
            return fl_fail_memory(err);
    }
    for (size_t i = 0; i < paths->count; i++)
        if (!is_index_of_another(fl_strings_get(paths, i), stems))
            self->files[self->count++].uri = fl_strings_get(paths, i).data;
    return FL_OK;
}

static fl_status open_file(void *user, size_t index, fl_error *err) {
    token_table *self = user;
    return fl_token_file_open(&self->files[index], self->files[index].uri,
                              self->options.has_dtype ? &self->options.dtype : NULL,
                              !self->options.length,
                              index < MOST_MAPPED_FILES ? &self->warmth : NULL, err);
}

static fl_status lay_out_windows(token_table *self, fl_text *location, fl_error *err) {
    fl_table *table = &self->base.table;
    const fl_tokens_options *options = &self->options;
    int64_t span = options->length + options->targets, left_over = 0;
    const fl_token_file *first_short = NULL;
    size_t short_count = 0;
    uint64_t hash = fl_hash_text(0, "token windows");
    hash = fl_hash_add(fl_hash_add(hash, (uint64_t)span), (uint64_t)options->stride);
    for (size_t i = 0; i < self->count; i++) {
        const fl_token_file *file = &self->files[i];
        int64_t windows = file->tokens < span ? 0 : (file->tokens - span) / options->stride + 1;
        left_over += file->tokens;
        if (windows)
            left_over -= span + (windows - 1) * FL_MIN(options->stride, span);
        else if (!short_count++)
            first_short = file;
        self->starts[i] = table->rows;
        table->rows += windows;
        hash = fl_hash_add(hash, file->hash);
    }
    if (first_short && !table->rows)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s has %" PRId64 " tokens, and no file has the %" PRId64
                       " that a window needs",
                       first_short->name, first_short->tokens, span);
    if (first_short)
        fl_notice("tokens: %zu of the files, such as %s, are shorter than one window, and give "
                  "no sample",
                  short_count, first_short->name);
    fl_text_add(location, " (%" PRId64 " tokens left over)", left_over);
    table->fingerprint = hash;

    fl_value type = fl_tokens_value(options->length, NULL);
    FL_TRY(fl_schema_put(&table->schema, "input_ids", type, false, err));
    return options->targets ? fl_schema_put(&table->schema, "targets", type, false, err) : FL_OK;
}

static fl_status lay_out_documents(token_table *self, fl_text *location, fl_error *err) {
    fl_table *table = &self->base.table;
    int64_t most = self->options.max_length, cut_count = 0;
    uint64_t hash = fl_hash_add(fl_hash_text(0, "token documents"), (uint64_t)most);
    for (size_t i = 0; i < self->count; i++) {
        const fl_token_file *file = &self->files[i];
        if (file->documents < 0)
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "%s has no index of documents; give the length of a window", file->name);
        for (int64_t row = 0; most && row < file->documents; row++)
            cut_count += fl_token_file_document(file, row).count > most;
        self->starts[i] = table->rows;
        table->rows += file->documents;
        hash = fl_hash_add(fl_hash_add(hash, file->hash), file->index_hash);
        hash = fl_hash_add(hash, (uint64_t)file->documents);
    }
    if (most)
        fl_text_add(location, " (%" PRId64 " documents cut)", cut_count);
    table->fingerprint = hash;
    return fl_schema_add_ragged(&table->schema, "input_ids", fl_tokens_value(FL_FREE_DIM, NULL),
                                err);
}

static fl_status build(token_table *self, const fl_strings *paths, fl_error *err) {
    fl_string_set stems = {0};
    fl_status status = list_files(self, paths, &stems, err);
    fl_string_set_free(&stems);
    FL_TRY(status);
    FL_TRY(fl_parallel_for(&(fl_loop){self->count, OPENING_THREADS, open_file, NULL, self}, err));
    fl_table *table = &self->base.table;
    for (size_t i = 0; i < self->count; i++) {
        if (self->files[i].document_starts)
            table->index_bytes += (size_t)self->files[i].documents * sizeof(uint64_t);
        table->is_mapped |= self->files[i].mapping != NULL;
        table->unpack_hash = fl_hash_add(table->unpack_hash, self->files[i].dtype);
    }
    table->shard_count = self->count;
    table->shard_starts = self->starts;
    table->location = self->location;
    fl_text location = fl_text_over(self->location, sizeof self->location);
    fl_text_add(&location, "%.1000s", self->files[0].name);
    if (self->count > 1)
        fl_text_add(&location, " and %zu more", self->count - 1);
    return self->options.length ? lay_out_windows(self, &location, err)
                                : lay_out_documents(self, &location, err);
}

fl_status fl_find_files(const char *const *patterns, size_t count, const char *const *suffixes,
                        fl_strings *out, fl_error *err) {
    fl_shard_list list = {0};
    fl_status status = count ? fl_find_shards(patterns, count, suffixes, NULL, &list, err) : FL_OK;
    for (size_t i = 0; status == FL_OK && i < list.count; i++)
        if (!fl_strings_add(out, fl_slice_of(list.shards[i].uri)))
            status = fl_fail_memory(err);
    fl_shard_list_free(&list);
    return status;
}

static fl_status make_table(const fl_strings *paths, const fl_tokens_options *options,
                            fl_table **out, fl_error *err) {
    static const fl_table_ops windows = {
        .name = "tokens", .load = load, .close = close_table, .unpack = unpack};
    static const fl_table_ops documents = {.name = "tokens",
                                           .load = load,
                                           .close = close_table,
                                           .unpack = unpack,
                                           .measure = fl_measure_document};
    *out = NULL;
    FL_TRY(check_options(options, err));
    if (!paths->count)
        return fl_fail(err, FL_ERR_ARGUMENT, "tokens takes at least one file");
    token_table *self = fl_table_create(options->length ? &windows : &documents, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    self->base.locate = locate;
    self->options = *options;
    self->options.stride = options->stride ? options->stride : options->length;
    return fl_table_conclude(build(self, paths, err), self, out);
}

static fl_status open_tokens(void *given, fl_opening *opening, fl_table **out, fl_error *err) {
    static const char *const suffixes[] = {".bin", ".npy", NULL};
    fl_tokens_params *params = given;
    params->options.has_dtype |= fl_argument_find(opening->given, "dtype") != NULL;
    fl_strings paths = {0};
    fl_status status = fl_find_files(params->patterns, params->count, suffixes, &paths, err);
    if (status == FL_OK)
        status = make_table(&paths, &params->options, out, err);
    fl_strings_free(&paths);
    return status;
}

static const fl_source_type tokens_source = {
    .name = "tokens",
    .parameters = FL_PARAMS(
        {"paths", fl_param_texts, FL_LIST_AT(fl_tokens_params, patterns, count),
         .is_required = true},
        {"length", fl_param_integer, FL_AT(fl_tokens_params, options.length), 1, INFINITY},
        {"stride", fl_param_integer, FL_AT(fl_tokens_params, options.stride), 1, INFINITY},
        {"max_length", fl_param_integer, FL_AT(fl_tokens_params, options.max_length), 1, INFINITY},
        {"targets", fl_param_flag, FL_AT(fl_tokens_params, options.targets)},
        {"dtype", fl_param_choice, FL_AT(fl_tokens_params, options.dtype),
         FL_CHOICES("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64",
                    "int64")}),
    FL_DEFAULTS(fl_tokens_params, .options = FL_TOKENS_OPTIONS_INIT),
    .open = open_tokens,
};
FL_REGISTER_SOURCE(tokens_source);
