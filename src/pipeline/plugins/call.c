/* The functions that a plug-in calls. */
#include "pipeline/plugins/call.h"

#include "io/providers/remote.h"
#include "io/store.h"
#include "kernels/color.h"
#include "pipeline/clips.h"
#include "pipeline/dataset.h"
#include "pipeline/plugins/frames.h"
#include "pipeline/plugins/ranges.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define PLACED_BYTES ((size_t)16 << 10)

/* ---- Failures ---- */

/* For a failure that the plug-in may pass over, such as a file that it can do without. */
static fl_status report(fl_plugin_call *call, fl_status status) {
    call->reported = status == FL_OK ? call->reported : status;
    return status;
}

fl_status fl_plugin_fatal(fl_plugin_call *call, fl_status status) {
    call->must_fail |= status != FL_OK;
    return report(call, status);
}

bool fl_plugin_allows(fl_plugin_call *call, bool is_allowed, const char *function) {
    if (!is_allowed)
        fl_plugin_fatal(call,
                        fl_fail(call->err, FL_ERR_ARGUMENT,
                                "the plug-in calls %s() where it may not; see feedline/plugin.h",
                                function));
    return is_allowed;
}

static fl_status fail(fl_plugin_call *call, fl_status status, const char *format, ...) {
    char message[sizeof call->err->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    bool is_failure = status >= FL_ERR_ARGUMENT && status <= FL_ERR_CONTRACT;
    status = is_failure ? status : FL_ERR_CALLBACK;
    return fl_plugin_fatal(call, fl_fail(call->err, status, "%s", message));
}

fl_status fl_plugin_call_end(fl_plugin_call *call, fl_status status) {
    if (call->must_fail || (call->reported && status == call->reported))
        return call->reported;
    return status == FL_OK ? FL_OK : fail(call, status, "it failed with the status %d", status);
}

static void *or_out_of_memory(fl_plugin_call *call, void *memory) {
    if (!memory)
        fl_plugin_fatal(call, fl_fail_memory(call->err));
    return memory;
}

static void *scratch(fl_plugin_call *call, size_t size_bytes) {
    return or_out_of_memory(call, fl_arena_alloc(call->arena, size_bytes, 1));
}

static const char *copy_text(fl_plugin_call *call, const char *text) {
    return or_out_of_memory(call, fl_arena_copy(call->arena, text, strlen(text)));
}

static void reserve(fl_plugin_call *call, size_t size_bytes) {
    fl_arena_reserve(call->arena, size_bytes);
}

/* ---- Opening ---- */

static void set_rows(fl_plugin_call *call, int64_t rows) {
    if (fl_plugin_allows(call, call->opening, __func__))
        call->opening->rows = rows;
}

static void set_not_random(fl_plugin_call *call) {
    if (fl_plugin_allows(call, call->opening, __func__))
        call->opening->is_random = false;
}

static void identify(fl_plugin_call *call, const void *data, size_t size_bytes) {
    if (fl_plugin_allows(call, call->opening, __func__))
        call->opening->fingerprint = fl_hash_bytes(call->opening->fingerprint, data, size_bytes);
}

static fl_status from_plugin(fl_plugin_call *call, const fl_plugin_extent *given, fl_extent *out) {
    fl_plugin_extent own = FL_PLUGIN_EXTENT_INIT;
    FL_TRY(fl_plugin_fatal(call, fl_read_options(&own, given, call->err)));
    if (!own.uri)
        return fail(call, FL_ERR_ARGUMENT, "the plug-in reads an extent with no uri");
    *out = (fl_extent){own.uri, own.offset, own.size_bytes,
                       .revision = {own.file_bytes, own.revision}};
    return FL_OK;
}

static void to_plugin(const fl_extent *extent, fl_plugin_extent *out) {
    fl_plugin_extent own = {out->size,
                            extent->uri,
                            extent->offset,
                            extent->size_bytes,
                            extent->revision.size_bytes,
                            extent->revision.tag};
    memcpy(out, &own, FL_MIN(out->size, sizeof own));
}

static const char *shown(fl_plugin_call *call, const char *uri) {
    return fl_is_remote(uri) ? or_out_of_memory(call, (void *)fl_shown_uri(uri, call->arena)) : uri;
}

static fl_status name_file(fl_plugin_call *call, const char *uri, fl_status status) {
    if (status != FL_OK && (uri = shown(call, uri)))
        fl_error_prefix(call->err, "%s: ", uri);
    return report(call, status);
}

static fl_status stat_file(fl_plugin_call *call, const char *uri, fl_plugin_extent *out) {
    fl_instance *self = call->opening;
    if (!fl_plugin_allows(call, self && out->size, "stat") || !(uri = copy_text(call, uri)))
        return call->reported;
    fl_revision revision;
    FL_TRY(name_file(call, uri, fl_store_stat(uri, &revision, call->err)));
    to_plugin(&(fl_extent){uri, 0, revision.size_bytes, .revision = revision}, out);
    self->fingerprint = fl_hash_add(self->fingerprint, revision.size_bytes);
    self->inputs_hash = fl_hash_add(fl_hash_text(self->inputs_hash, uri), revision.tag);
    self->location = self->location ? self->location : shown(call, uri);
    return FL_OK;
}

static fl_status read_now(fl_plugin_call *call, const fl_plugin_extent *given, fl_value *out) {
    fl_extent extent = {.uri = ""};
    if (!fl_plugin_allows(call, call->opening, __func__) ||
        from_plugin(call, given, &extent) != FL_OK)
        return call->reported;
    fl_bytes bytes = {0};
    fl_arena_reset(call->read_arena);
    fl_status status = fl_store_read(&extent, true, call->read_arena, &bytes, NULL, call->err);
    *out = fl_bytes_value(FL_KIND_BYTES, bytes.data, bytes.size);
    return name_file(call, extent.uri, status);
}

/* ---- Fields ---- */

/* Completes a plug-in's type with its size, and refuses one that no field can have. */
static fl_status check_type(fl_plugin_call *call, const char *name, const fl_value *type,
                            fl_value *out) {
    FL_TRY(fl_plugin_fatal(call, fl_check_field_name(name, call->err)));
    bool is_array = type->kind == FL_KIND_ARRAY;
    if ((unsigned)type->kind > FL_KIND_JSON ||
        (is_array && ((unsigned)type->dtype > FL_FLOAT64 || (unsigned)type->ndim > FL_MAX_DIMS)))
        return fail(call, FL_ERR_ARGUMENT, "the plug-in gives '%s' a type that there is not", name);
    *out = is_array ? fl_array_value(type->dtype, type->ndim, type->shape, NULL)
                    : fl_bytes_value(type->kind, NULL, type->size_bytes);
    return FL_OK;
}

static fl_status find_in_batch(fl_plugin_call *call, const char *name, fl_value *out) {
    const fl_batch_field *field = fl_batch_find(call->batch->batch, name);
    if (!field)
        return fl_fail(call->err, FL_ERR_ARGUMENT, "the batch has no field '%s'", name);
    *out = field->buffer ? fl_array_row(&field->array, call->row) : field->items[call->row];
    return FL_OK;
}

static fl_status get(fl_plugin_call *call, const char *name, const fl_value *wanted,
                     fl_value *out) {
    if (!fl_plugin_allows(call, !call->opening, __func__) ||
        (wanted && check_type(call, name, wanted, &(fl_value){0}) != FL_OK))
        return call->reported;
    if (call->batch) {
        FL_TRY(report(call, find_in_batch(call, name, out)));
    } else if (call->schema) {
        const fl_field_spec *spec = fl_schema_find(call->schema, name);
        if (!spec && !call->schema->is_open)
            return report(call, fl_schema_fail_missing(call->schema, name, call->err));
        *out =
            spec && !(spec->is_loose && wanted) ? spec->type : *(wanted ? wanted : FL_BYTES_TYPE);
    } else {
        fl_field *field = fl_sample_find(call->sample, name);
        if (!field)
            return report(call, fl_sample_fail_missing(call->sample, name, call->err));
        if (field->extent.uri && field->fetching != FL_FETCH_BYTES && call->may_read) {
            field->fetching = FL_FETCH_BYTES;
            return FL_PENDING;
        }
        if (field->extent.uri)
            return fail(call, FL_ERR_ARGUMENT, "the plug-in gets '%s' before it is read", name);
        *out = field->value;
    }
    if (!wanted || fl_type_fits(out, wanted))
        return FL_OK;
    fl_status status =
        call->sample && call->sample->is_irregular ? FL_ERR_CORRUPT : FL_ERR_ARGUMENT;
    return report(call, fl_fail(call->err, status, "field '%s' must be %s, not %s", name,
                                fl_type_name(wanted).text, fl_type_name(out).text));
}

static fl_status declare(fl_plugin_call *call, const char *name, const fl_value *given,
                         bool is_ragged) {
    fl_value type = {0};
    if (!fl_plugin_allows(call, call->schema, __func__) ||
        check_type(call, name, given, &type) != FL_OK)
        return call->reported;
    FL_TRY(fl_plugin_fatal(call, fl_schema_put(call->schema, name, type, false, call->err)));
    fl_field_spec *spec = fl_schema_find(call->schema, name);
    spec->is_ragged = is_ragged && type.kind == FL_KIND_ARRAY;
    spec->is_declared = true;
    return FL_OK;
}

/* What `get` gave must outlast the field. */
static void retire(fl_batch *batch, const char *name) {
    fl_batch_field *field = fl_batch_find(batch, name);
    if (field)
        memcpy(field->name, FL_RETIRED_FIELD, sizeof FL_RETIRED_FIELD);
}

static void *allocate_in_batch(fl_plugin_call *call, const char *name, const fl_value *type) {
    if (!fl_plugin_allows(call, type->kind == FL_KIND_ARRAY && type->ndim < FL_MAX_DIMS,
                          "allocate"))
        return NULL;
    fl_batch *batch = call->batch->batch;
    int64_t shape[FL_MAX_DIMS] = {batch->size};
    memcpy(shape + 1, type->shape, (size_t)type->ndim * sizeof *shape);
    fl_value all = fl_array_value(type->dtype, type->ndim + 1, shape, name);
    if (fl_plugin_fatal(call, fl_value_check(&all, name, call->err)) != FL_OK)
        return NULL;
    void *data = NULL;
    retire(batch, name);
    fl_plugin_fatal(call,
                    fl_batch_put_array(batch, call->batch->pool, name, all, &data, call->err));
    return call->must_fail ? NULL : data;
}

/* What follows an operation that takes a file may look up its other fields in the source. */
static bool may_write(fl_plugin_call *call, const char *name) {
    const fl_schema *results = call->results;
    const fl_field_spec *spec = results ? fl_schema_find(results, name) : NULL;
    if (!spec || spec->is_declared || !results->taken_file[0])
        return true;
    fail(call, FL_ERR_ARGUMENT, "the plug-in takes a file, so it must declare that it writes '%s'",
         name);
    return false;
}

/* A large result of a plan's last operation goes where the batch will find it. A batch has one
 * place for a field, and what `get` gave must stay valid, so that is used once. */
static fl_result_place place_of(fl_plugin_call *call, const char *name, const fl_value *value) {
    const fl_clip *clip = call->clip;
    fl_result_place out = {0};
    if (!clip || clip->entry + 1 < clip->plan->ops + clip->plan->op_count || call->has_placed ||
        value->size_bytes < PLACED_BYTES)
        return out;
    fl_place place = *clip->place;
    place.stacks = NULL;
    call->has_placed = true;
    const fl_value *old = fl_sample_get(call->sample, name);
    if (fl_place_result(&place, name, value, &out, NULL) != FL_OK || (old && old->data == out.data))
        out = (fl_result_place){0};
    return out;
}

static void *allocate(fl_plugin_call *call, const char *name, const fl_value *type) {
    fl_value value = {0};
    if (!fl_plugin_allows(call, call->sample || call->batch, __func__) ||
        check_type(call, name, type, &value) != FL_OK || !may_write(call, name))
        return NULL;
    value.data = name; /* any will do for the check, which finds a size that has overflowed */
    if (fl_plugin_fatal(call, fl_value_check(&value, name, call->err)) != FL_OK)
        return NULL;
    if (call->batch)
        return allocate_in_batch(call, name, &value);
    fl_result_place place = place_of(call, name, &value);
    void *data = place.data ? place.data : scratch(call, value.size_bytes);
    value.data = data;
    fl_arena *arena = place.is_kept ? call->clip->place->keep : call->arena;
    if (data && (name = or_out_of_memory(call, fl_arena_copy(arena, name, strlen(name)))))
        fl_plugin_fatal(call, fl_sample_put(call->sample, name, value, call->err));
    if (call->must_fail)
        return NULL;
    fl_sample_find(call->sample, name)->is_kept = place.is_kept;
    return data;
}

static fl_status set(fl_plugin_call *call, const char *name, const fl_value *type,
                     const void *data) {
    void *copy = fl_plugin_allows(call, call->sample, __func__) ? allocate(call, name, type) : NULL;
    size_t size_bytes = copy ? fl_sample_get(call->sample, name)->size_bytes : 0;
    if (size_bytes)
        memcpy(copy, data, size_bytes);
    return copy ? FL_OK : call->reported;
}

static void remove_field(fl_plugin_call *call, const char *name) {
    if (call->schema)
        fl_schema_remove(call->schema, name);
    else if (call->batch)
        retire(call->batch->batch, name);
    else if (fl_plugin_allows(call, call->sample, "remove"))
        fl_sample_remove(call->sample, name);
}

static bool seek(fl_plugin_call *call, int64_t index) {
    bool exists = fl_plugin_allows(call, call->batch, __func__) && index >= 0 &&
                  index < call->batch->batch->size;
    call->row = exists ? index : call->row;
    return exists;
}

/* ---- The place and its draws ---- */

static int64_t row(fl_plugin_call *call) {
    return fl_plugin_allows(call, call->sample && call->row >= 0, __func__) ? call->row : 0;
}

static int32_t round_of(fl_plugin_call *call) {
    return call->sample ? call->sample->round : 0;
}

/* An undeclared draw would be repeated by cache(), and would be the same in every filter. */
static fl_rng *rng_of(fl_plugin_call *call) {
    if (!call->may_draw || !call->instance->is_random)
        fail(call, FL_ERR_ARGUMENT,
             "only `plan` and `run` may draw, and only with FL_TRAIT_RANDOM");
    return &call->rng;
}

static uint64_t draw_below(fl_plugin_call *call, uint64_t bound) {
    return fl_rng_below(rng_of(call), bound);
}

static double draw_uniform(fl_plugin_call *call) {
    return fl_rng_uniform(rng_of(call), 0, 1);
}

static void draw_normals(fl_plugin_call *call, float *out, size_t count) {
    const fl_color_kernels *kernels = fl_color_kernels_for(fl_isa_active());
    uint64_t key = fl_rng_next(rng_of(call));
    float block[FL_NOISE_BLOCK];
    for (size_t done = 0; done < count; done += FL_NOISE_BLOCK) {
        kernels->noise(key, (uint32_t)(done / FL_NOISE_BLOCK), block);
        memcpy(out + done, block, FL_MIN(count - done, FL_NOISE_BLOCK) * sizeof *block);
    }
}

/* ---- Planned reads ---- */

static fl_status read_later(fl_plugin_call *call, const char *name, const fl_plugin_extent *given) {
    fl_extent extent = {.uri = ""};
    fl_value bytes = {0};
    fl_sample *sample = call->sample;
    if (!fl_plugin_allows(call, call->may_read, "read") ||
        from_plugin(call, given, &extent) != FL_OK ||
        check_type(call, name, FL_BYTES_TYPE, &bytes) != FL_OK || !may_write(call, name) ||
        !(name = copy_text(call, name)) || !(extent.uri = copy_text(call, extent.uri)))
        return call->reported;
    FL_TRY(fl_plugin_fatal(call, fl_sample_put(sample, name, bytes, call->err)));
    fl_field *field = fl_sample_find(sample, name);
    field->extent = extent;
    /* What an operation reads as it runs, such as noise, is not what the sample is made of. */
    const char *own_file = sample->file ? sample->file : sample->key;
    if (call->results)
        field->is_extra = !own_file || strcmp(own_file, extent.uri) != 0;
    else if (!sample->key)
        sample->key = shown(call, sample->file = extent.uri);
    return FL_OK;
}

static bool extent_of(fl_plugin_call *call, const char *name, fl_plugin_extent *out) {
    const fl_field *field = call->sample ? fl_sample_find(call->sample, name) : NULL;
    if (field && field->extent.uri)
        to_plugin(&field->extent, out);
    return field && field->extent.uri;
}

static fl_status plan_chunk(const void *owner, uint64_t number, fl_sample *stored, fl_error *err) {
    const fl_instance *self = owner;
    fl_plugin_call call = {
        self, stored->arena, err, .sample = stored, (int64_t)number, .may_read = true};
    return fl_plugin_call_end(&call, self->type->declared.plan_chunk(self->state, &call));
}

static fl_status decode_chunk(const void *owner, uint64_t number, const fl_sample *stored,
                              void **decoded, size_t *size_bytes, fl_error *err) {
    const fl_instance *self = owner;
    fl_sample own = *stored;
    fl_plugin_call call = {self, own.arena, err, .sample = &own, (int64_t)number};
    *size_bytes = 0;
    fl_status status = self->type->declared.decode_chunk(self->state, &call, decoded, size_bytes);
    if (status == FL_OK && call.must_fail)
        self->type->declared.release_chunk(*decoded);
    return fl_plugin_call_end(&call, status);
}

static void release_chunk(const void *owner, void *decoded) {
    ((const fl_instance *)owner)->type->declared.release_chunk(decoded);
}

static fl_chunk_key key_of(const fl_plugin_call *call, uint64_t number) {
    static const fl_chunk_type type = {plan_chunk, decode_chunk, release_chunk, false};
    return (fl_chunk_key){&type, call->instance, number};
}

static fl_status request_chunk(fl_plugin_call *call, uint64_t number, size_t expected_bytes) {
    const fl_plugin_type *type = &call->instance->type->declared;
    bool has_chunks = type->plan_chunk && type->decode_chunk && type->release_chunk;
    if (!fl_plugin_allows(call, has_chunks && call->may_read && call->may_draw, __func__))
        return call->reported;
    return fl_plugin_fatal(call, fl_sample_request_chunk(call->sample, key_of(call, number),
                                                         expected_bytes, call->err));
}

static const void *chunk(fl_plugin_call *call, uint64_t number) {
    return call->sample ? fl_sample_chunk(call->sample, key_of(call, number)) : NULL;
}

static void **thread_state(fl_plugin_call *call) {
    void (*release)(void *) = call->instance->type->declared.release_thread_state;
    if (!fl_plugin_allows(call, release && call->sample && call->sample->thread_states, __func__))
        return NULL;
    return or_out_of_memory(call, fl_sample_thread_state(call->sample, call->instance, release));
}

/* ---- Records ---- */

static bool get_record(fl_plugin_call *call, const void *key, size_t key_bytes, fl_value *out) {
    const fl_instance *self = call->instance;
    fl_bytes record = {0};
    bool is_found =
        fl_keyed_get(self->records, fl_hash_bytes128(self->type->build_hash, key, key_bytes),
                     call->arena, &record);
    *out = fl_bytes_value(FL_KIND_BYTES, record.data, record.size);
    return is_found;
}

static void put_record(fl_plugin_call *call, const void *key, size_t key_bytes, const void *data,
                       size_t size_bytes) {
    const fl_instance *self = call->instance;
    fl_keyed_put(self->records, fl_hash_bytes128(self->type->build_hash, key, key_bytes),
                 (fl_bytes){data, size_bytes});
}

const fl_plugin_api fl_plugin_functions = {sizeof(fl_plugin_api),
                                           FL_PLUGIN_ABI,
                                           fail,
                                           scratch,
                                           reserve,
                                           set_rows,
                                           set_not_random,
                                           identify,
                                           stat_file,
                                           read_now,
                                           get,
                                           declare,
                                           allocate,
                                           set,
                                           remove_field,
                                           seek,
                                           row,
                                           round_of,
                                           draw_below,
                                           draw_uniform,
                                           read_later,
                                           extent_of,
                                           request_chunk,
                                           chunk,
                                           thread_state,
                                           get_record,
                                           put_record,
                                           draw_normals,
                                           fl_plugin_take_file,
                                           fl_plugin_open_file,
                                           fl_plugin_file_key,
                                           fl_plugin_request_range,
                                           fl_plugin_find_range,
                                           fl_plugin_declare_clip,
                                           fl_plugin_put_frame};
