/* A record is a record_header, the sample's key and its fields, as in data/sample_bytes.h. A change
 * to this needs a new FORMAT_VERSION in sample_store.c. */
#include "ops/core/sample_cache.h"

#include "data/sample_bytes.h"
#include "io/store.h"
#include "local/stamp.h"

#include <string.h>
#include <sys/stat.h>

enum {
    /* Row states. Any other is a hash of the revisions that its files had at the first visit. */
    NOT_SEEN = 0,
    UNSETTLED = 1
};

typedef struct record_header {
    uint64_t field_count;
    uint32_t key_bytes; /* 0 for none */
    uint16_t has_stated_size;
    uint16_t has_later_files; /* which a second cache(), on disk, has to know */
} record_header;

typedef struct cache_params {
    fl_sample_cache_setup setup;
    /* A result is stored only if its files are as they were before they were first read, or an edit
     * between the read and the store would keep old pixels under the new revision. */
    _Atomic uint32_t *row_states;
    atomic_bool has_refused;
} cache_params;

/* ---- Keys ------------------------------------------------------------------------------------ */

typedef struct row_key {
    fl_hash128 hash;
    uint64_t files_hash;
    bool has_files;
    bool is_unsettled;
    bool lacks_files;                  /* that the sample has read */
    const fl_stated_size *stated_size; /* the source's, which a later decoder may need */
    const char *file;                  /* the source's too */
} row_key;

static void hash_bytes(row_key *key, const void *data, size_t size_bytes) {
    const fl_hash128 both[] = {key->hash, fl_hash_bytes128(0, data, size_bytes)};
    key->hash = fl_hash_bytes128(0, both, sizeof both);
}

static bool hash_file(row_key *key, const char *path) {
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode))
        return false;
    fl_revision revision = fl_stamp_revision(path, &info);
    hash_bytes(key, path, strlen(path));
    hash_bytes(key, &revision, sizeof revision);
    key->files_hash = fl_hash_bytes(key->files_hash, &revision, sizeof revision);
    key->has_files = true;
    key->is_unsettled |= fl_stamp_unsettled_ns(&info) > 0;
    return true;
}

static bool lacks_revision(const fl_extent *extent) {
    return extent->uri && fl_is_remote(extent->uri) && !extent->revision.tag;
}

static void hash_value(row_key *key, const fl_value *value) {
    int64_t type[2 + FL_MAX_DIMS] = {value->kind, value->dtype};
    memcpy(type + 2, value->shape, (size_t)value->ndim * sizeof *type);
    hash_bytes(key, type, (2 + (size_t)value->ndim) * sizeof *type);
    const fl_member *members = value->data;
    for (size_t i = 0; i < fl_member_count(value); i++) {
        if (members[i].name)
            hash_bytes(key, members[i].name, strlen(members[i].name));
        hash_value(key, &members[i].value);
    }
    if (fl_is_nested(value))
        hash_bytes(key, &value->size_bytes, sizeof value->size_bytes);
    else
        hash_bytes(key, value->data, value->size_bytes);
}

static bool hash_field(row_key *key, const fl_field *field) {
    const fl_extent *extent = &field->extent;
    hash_bytes(key, field->name, strlen(field->name));
    if (!extent->uri) {
        hash_value(key, &field->value);
        return true;
    }
    const uint64_t range[] = {extent->offset, extent->size_bytes, extent->revision.size_bytes,
                              extent->revision.tag};
    hash_bytes(key, range, sizeof range);
    if (!fl_is_remote(extent->uri))
        return hash_file(key, extent->uri);
    fl_hash128 identity = fl_store_identity(extent->uri);
    hash_bytes(key, &identity, sizeof identity);
    return true;
}

/* The row's fields, and then the extents of the chunks that it asks for. */
static bool load_inputs(const fl_table *table, int64_t row, fl_sample *out) {
    const fl_hash128 *contents = &table->contents_key;
    if (contents->low || contents->high) {
        fl_value value = fl_bytes_value(FL_KIND_BYTES, contents, sizeof *contents);
        out->file = table->ops->file_of ? table->ops->file_of(table, row) : NULL;
        return fl_sample_append(out, "contents", value, NULL) == FL_OK;
    }
    if (table->ops->load(table, row, out, NULL) != FL_OK)
        return false;
    for (const fl_chunk_use *chunk = out->chunks; chunk; chunk = chunk->next) {
        fl_sample stored = {.arena = out->arena};
        if (chunk->key.type->plan(chunk->key.owner, chunk->key.number, &stored, NULL) != FL_OK)
            return false;
        for (const fl_field *part = stored.fields; part < stored.fields + stored.count; part++)
            if (fl_sample_append_extent(out, part->name, part->extent, NULL) != FL_OK)
                return false;
    }
    return true;
}

static bool reads_file(const fl_sample *source, uint64_t uri_hash) {
    for (const fl_field *field = source->fields; field < source->fields + source->count; field++)
        if (field->extent.uri && fl_hash_text(0, field->extent.uri) == uri_hash)
            return true;
    return false;
}

/* False for a row that cannot be kept, such as one whose file is missing. */
static bool make_key(const fl_sample_cache_setup *setup, int64_t row, const fl_sample *sample,
                     row_key *key) {
    fl_sample source = {.arena = sample->arena, .id = sample->id};
    *key = (row_key){.hash = {setup->ops_hash, setup->depends_on_id ? (uint64_t)sample->id : 0}};
    if (!load_inputs(setup->table, row, &source))
        return false;
    if (setup->table->ops->unpack || setup->table->contents_key.low)
        hash_bytes(key, &row, sizeof row);
    for (const fl_later_file *file = sample->later_files; file; file = file->next)
        key->lacks_files |= !reads_file(&source, file->uri_hash);
    key->stated_size = source.stated_size;
    key->file = source.file;
    if (key->stated_size)
        hash_bytes(key, (const int32_t[]){key->stated_size->width, key->stated_size->height},
                   2 * sizeof(int32_t));
    if (source.key)
        hash_bytes(key, source.key, strlen(source.key));
    for (const fl_field *field = source.fields; field < source.fields + source.count; field++)
        if ((setup->is_on_disk && lacks_revision(&field->extent)) || !hash_field(key, field))
            return false;
    return true;
}

static uint32_t state_of(const row_key *key) {
    return key->is_unsettled ? UNSETTLED : (uint32_t)key->files_hash | 2;
}

bool fl_sample_cache_knows_revisions(const fl_table *table) {
    fl_arena arena = {0};
    fl_sample first = {.arena = &arena};
    bool knows = !table->has_unknown_inputs;
    if (table->rows && load_inputs(table, 0, &first))
        for (size_t i = 0; i < first.count; i++)
            knows &= !lacks_revision(&first.fields[i].extent);
    fl_arena_free(&arena);
    return knows;
}

/* ---- Records --------------------------------------------------------------------------------- */

/* Returns the record's size. With `into` NULL, it only measures. */
static size_t write_record(const fl_sample *sample, uint8_t *into) {
    record_header header = {sample->count, sample->key ? (uint32_t)strlen(sample->key) + 1 : 0,
                            sample->stated_size != NULL, sample->later_files != NULL};
    size_t at = fl_write_padded(into, 0, &header, sizeof header);
    at = fl_write_padded(into, at, sample->key, header.key_bytes);
    return fl_write_fields(into, at, sample);
}

static bool restore_sample(fl_bytes record, const row_key *key, bool is_on_disk,
                           fl_sample *sample) {
    const record_header *header = fl_take_padded(&record, sizeof *header);
    if (!header)
        return false;
    fl_sample restored = *sample;
    restored.key = fl_take_text(&record, header->key_bytes);
    restored.file = key->file;
    restored.stated_size = header->has_stated_size ? key->stated_size : NULL;
    if (!fl_take_fields(&record, header->field_count, &restored))
        return false;
    if (header->has_later_files && !is_on_disk &&
        fl_sample_add_later_file(&restored, 0, NULL) != FL_OK)
        return false;
    *sample = restored;
    return true;
}

/* ---- The operation --------------------------------------------------------------------------- */

static bool load_cached(const fl_op *op, int64_t row, fl_sample *sample) {
    const cache_params *params = op->params;
    row_key key;
    fl_bytes record;
    bool has_key = make_key(&params->setup, row, sample, &key);
    if (has_key && fl_sample_store_get(params->setup.store, key.hash, sample->arena, &record) &&
        restore_sample(record, &key, params->setup.is_on_disk, sample))
        return true;
    if (!has_key || key.has_files)
        atomic_compare_exchange_strong(&params->row_states[row], &(uint32_t){NOT_SEEN},
                                       has_key ? state_of(&key) : UNSETTLED);
    return false;
}

static fl_status store_result(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                              fl_error *err) {
    if (sample->has_draws)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a Python function or dataset before it draws at random, and every epoch "
                       "would repeat its first draws; put cache() before the random work");
    cache_params *params = op->params;
    row_key key;
    fl_meter_enter(call->env->meter, FL_STAGE_TRANSFORM);
    if (!make_key(&params->setup, call->row, sample, &key) || key.is_unsettled ||
        (key.has_files && params->row_states[call->row] != state_of(&key)))
        return FL_OK;
    if (!key.lacks_files || !params->setup.is_on_disk)
        fl_sample_store_put(params->setup.store, key.hash, sample, write_record);
    else if (!atomic_exchange(&params->has_refused, true))
        fl_notice("cache() does not keep on disk the samples that read a file which their source "
                  "did not plan, as a later run could not tell whether it has changed. Keep the "
                  "results in memory");
    return FL_OK;
}

static void close_cache(fl_op *op) {
    const cache_params *params = op->params;
    fl_table_release(params->setup.table);
    fl_sample_store_release(params->setup.store);
    fl_free((void *)params->row_states);
}

/* Draws are keyed by an operation's name and occurrence, so no function may share this name. */
static const fl_op_type cache_type = {
    .name = "cache()",
    .params_bytes = sizeof(cache_params),
    .apply = store_result,
    .load_cached = load_cached,
    .follow = fl_follow_unchanged,
    .close = close_cache,
};

fl_status fl_op_of_sample_cache(const fl_sample_cache_setup *setup, fl_op **out, fl_error *err) {
    fl_op *op = *out = fl_op_allocate(&cache_type);
    if (!op)
        return fl_fail_memory(err);
    op->label = setup->is_on_disk ? "cache(store=disk)" : "cache(store=memory)";
    cache_params *params = op->params;
    params->setup = *setup;
    fl_ref(&setup->table->refs);
    fl_sample_store_retain(setup->store);
    params->row_states = fl_alloc_zeroed((size_t)setup->table->rows, sizeof(uint32_t));
    if (params->row_states)
        return FL_OK;
    fl_op_release(op);
    *out = NULL;
    return fl_fail_memory(err);
}
