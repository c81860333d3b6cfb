#include "engine/collate.h"

#include "pipeline/image_sizes.h"

#include <inttypes.h>
#include <string.h>

enum {
    ABSENT,
    FILLER, /* or a replacement */
    VALID
};

typedef struct fl_set_aside {
    fl_ticket ticket;
    fl_sample sample; /* the id, and the fields that have no target */
} set_aside;

fl_collator fl_collator_make(const fl_dataset *data, fl_pool *pool, fl_budget *budget) {
    bool sets_aside = data->schema.is_open || data->collated_op_count;
    for (size_t i = 0; i < data->schema.count; i++)
        sets_aside |= !fl_spec_is_fixed(&data->schema.fields[i]);
    return (fl_collator){.data = data,
                         .pool = pool,
                         .sets_aside = sets_aside,
                         .has_buckets = data->order && data->order->batch_count &&
                                        fl_plan_bucket_op(data->plans),
                         .arena.budget = budget};
}

void fl_collator_discard(fl_collator *collator) {
    fl_batch_release(collator->batch);
    collator->batch = NULL;
    fl_stacks_clear(&collator->stacks);
    fl_arena_reset(&collator->arena);
}

void fl_collator_free(fl_collator *collator) {
    fl_batch_release(collator->batch);
    fl_stacks_clear(&collator->stacks);
    fl_arena_free(&collator->arena);
}

/* The type of `rows` arrays of `type`, which has fewer than FL_MAX_DIMS dimensions. */
static fl_value stacked_type(const fl_value *type, int64_t rows) {
    int64_t shape[FL_MAX_DIMS] = {rows};
    memcpy(shape + 1, type->shape, (size_t)type->ndim * sizeof *shape);
    return fl_array_value(type->dtype, type->ndim + 1, shape, NULL);
}

/* Makes a field `rows` arrays of `type`. */
static fl_status allocate_rows(fl_collator *collator, const char *name, const fl_value *type,
                               int64_t rows, void **data, fl_error *err) {
    if (type->ndim == FL_MAX_DIMS)
        return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' has too many dimensions to stack", name);
    size_t size_bytes;
    if (__builtin_mul_overflow(type->size_bytes, (size_t)rows, &size_bytes) ||
        fl_batch_put_array(collator->batch, collator->pool, name, stacked_type(type, rows), data,
                           NULL) != FL_OK)
        return fl_fail(err, FL_ERR_MEMORY,
                       "out of memory for %" PRId64 " samples of field '%s', which is %s", rows,
                       name, fl_type_name(type).text);
    return FL_OK;
}

fl_status fl_collator_open(fl_collator *collator, int64_t count, int64_t capacity, fl_error *err) {
    const fl_schema *schema = &collator->data->schema;
    fl_collator_discard(collator);
    collator->count = count;
    collator->target_count = 0;
    collator->stacks.pool = collator->pool;
    collator->stacks.rows = capacity;
    collator->batch = fl_alloc_zeroed(1, sizeof *collator->batch);
    collator->targets = fl_arena_alloc(&collator->arena, schema->count, sizeof(fl_target));
    collator->ids = fl_arena_alloc(&collator->arena, (size_t)count, sizeof *collator->ids);
    collator->states = fl_arena_alloc(&collator->arena, (size_t)count, 1);
    collator->asides = fl_arena_alloc(&collator->arena, collator->sets_aside ? (size_t)count : 0,
                                      sizeof(set_aside *));
    if (!collator->batch || !collator->targets || !collator->ids || !collator->states ||
        !collator->asides)
        return fl_fail_memory(err);
    memset(collator->states, ABSENT, (size_t)count);

    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count;
         spec++) {
        fl_batch_field *field = fl_batch_add(collator->batch, spec->name);
        if (!field)
            return fl_fail_memory(err);
        if (!fl_spec_is_fixed(spec))
            continue;
        void *rows;
        FL_TRY(allocate_rows(collator, spec->name, &spec->type, capacity, &rows, err));
        collator->targets[collator->target_count++] =
            (fl_target){spec, rows, field->buffer->capacity_bytes >= FL_LARGE_BUFFER_BYTES};
    }
    return FL_OK;
}

static fl_status write_in_place(const fl_target *target, int64_t index, const fl_field *field,
                                fl_error *err) {
    const fl_value *type = &target->spec->type;
    if (!fl_value_same_type(&field->value, type))
        return fl_fail(err, FL_ERR_MISMATCH, "field '%s' is %s, where the plan has %s", field->name,
                       fl_type_name(&field->value).text, fl_type_name(type).text);
    uint8_t *place = target->rows + (size_t)index * type->size_bytes;
    if (field->value.data != place && type->size_bytes)
        memcpy(place, field->value.data, type->size_bytes);
    return FL_OK;
}

/* Such a source's sample is to blame by itself, whatever else is in its batch. */
static fl_status check_regular(const fl_schema *schema, const fl_sample *sample, fl_error *err) {
    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count;
         spec++) {
        const fl_value *value = fl_sample_get(sample, spec->name);
        if (!value)
            return fl_fail(err, FL_ERR_CORRUPT,
                           "it lacks '%s', which other samples have. Leave that field out with "
                           "keep(), or such samples with on_error",
                           spec->name);
        if (fl_spec_is_fixed(spec) && !fl_value_same_type(value, &spec->type))
            return fl_fail(err, FL_ERR_CORRUPT, "its '%s' is %s, where the first samples have %s",
                           spec->name, fl_type_name(value).text, fl_type_name(&spec->type).text);
    }
    for (size_t i = 0; !schema->is_open && sample->count > schema->count && i < sample->count; i++)
        if (!fl_schema_find(schema, sample->fields[i].name))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "it has '%s', unlike the first samples. Name the fields that you need "
                           "with keep()",
                           sample->fields[i].name);
    return FL_OK;
}

/* NULL if memory ran out. */
static set_aside *start_aside(const fl_collator *collator, const fl_ticket *ticket,
                              const fl_sample *sample, fl_arena *arena) {
    size_t count = sample->count - FL_MIN(collator->target_count, sample->count);
    set_aside *aside =
        arena ? fl_arena_alloc(arena, 1, sizeof *aside + count * sizeof(fl_field)) : NULL;
    if (!aside)
        return NULL;
    *aside = (set_aside){
        *ticket,
        {.arena = arena, .fields = (fl_field *)(aside + 1), .capacity = count, .id = sample->id}};
    if (sample->key && (count || collator->data->schema.is_open) &&
        !(aside->sample.key = fl_arena_copy(arena, sample->key, strlen(sample->key))))
        return NULL;
    return aside;
}

fl_status fl_collator_store(fl_collator *collator, int64_t index, const fl_ticket *ticket,
                            const fl_sample *sample, bool is_valid, fl_arena *arena,
                            fl_meter *meter, fl_error *err) {
    if (sample->is_irregular)
        FL_TRY(check_regular(&collator->data->schema, sample, err));
    set_aside *aside = NULL;
    if (collator->sets_aside &&
        !(aside = collator->asides[index] = start_aside(collator, ticket, sample, arena)))
        return fl_fail_memory(err);
    size_t written = 0;
    for (const fl_field *field = sample->fields; field < sample->fields + sample->count; field++) {
        const fl_target *target =
            fl_find_target(collator->targets, collator->target_count, field->name);
        if (target) {
            FL_TRY(write_in_place(target, index, field, err));
            written++;
        } else if (!aside) {
            return fl_fail(err, FL_ERR_MISMATCH, "it has the field '%s', which the plan lacks",
                           field->name);
        } else if (field->is_kept) {
            FL_TRY(fl_sample_append(&aside->sample, field->name, field->value, err));
        } else {
            /* To copy less takes no longer than to read the clock. */
            if (field->value.size_bytes >= 2048 || fl_is_nested(&field->value))
                fl_meter_enter(meter, FL_STAGE_COLLATE);
            fl_value copy = field->value;
            const char *name = fl_arena_copy(arena, field->name, strlen(field->name));
            if (!name || !fl_value_copy(&copy, arena))
                return fl_fail_memory(err);
            FL_TRY(fl_sample_append(&aside->sample, name, copy, err));
        }
    }
    /* Otherwise the batch would keep what its buffer held before. */
    for (size_t i = 0; written < collator->target_count && i < collator->target_count; i++)
        if (!fl_sample_find(sample, collator->targets[i].spec->name))
            return fl_sample_fail_missing(sample, collator->targets[i].spec->name, err);
    collator->ids[index] = sample->id;
    collator->states[index] = is_valid ? VALID : FILLER;
    return FL_OK;
}

bool fl_collator_is_empty(const fl_collator *collator) {
    for (int64_t i = 0; i < collator->count; i++)
        if (collator->states[i] != ABSENT)
            return false;
    return true;
}

static void close_gaps(fl_collator *collator) {
    const uint8_t *gap = memchr(collator->states, ABSENT, (size_t)collator->count);
    int64_t kept = gap ? gap - collator->states : collator->count;
    for (int64_t i = kept; i < collator->count; i++) {
        if (collator->states[i] == ABSENT)
            continue;
        for (size_t t = 0; t < collator->target_count; t++) {
            uint8_t *rows = collator->targets[t].rows;
            size_t row_bytes = collator->targets[t].spec->type.size_bytes;
            memcpy(rows + (size_t)kept * row_bytes, rows + (size_t)i * row_bytes, row_bytes);
        }
        if (collator->sets_aside)
            collator->asides[kept] = collator->asides[i];
        collator->ids[kept] = collator->ids[i];
        collator->states[kept++] = collator->states[i];
    }
    collator->count = kept;
}

static fl_status blame_sample(const fl_collator *collator, int64_t index, fl_error *err) {
    const set_aside *odd = collator->asides[index];
    fl_blame(err, &odd->ticket, odd->sample.id, odd->sample.key, FL_STAGE_COLLATE);
    return FL_ERR_MISMATCH;
}

static const char *find_lone_field(const fl_sample *sample, const fl_sample *other) {
    for (size_t i = 0; i < sample->count; i++)
        if (!fl_sample_find(other, sample->fields[i].name))
            return sample->fields[i].name;
    return NULL;
}

static fl_status check_same_fields(const fl_collator *collator, fl_error *err) {
    const fl_sample *first = &collator->asides[0]->sample;
    for (int64_t i = 1; i < collator->count; i++) {
        const fl_sample *each = &collator->asides[i]->sample;
        const char *extra = find_lone_field(each, first);
        const char *lone = extra ? extra : find_lone_field(first, each);
        if (!lone)
            continue;
        fl_error_set(err, FL_ERR_MISMATCH, 0,
                     "it %s the field '%s', unlike sample %" PRId64
                     " of the same batch; return the same fields for every sample",
                     extra ? "has" : "lacks", lone, first->id);
        return blame_sample(collator, i, err);
    }
    return FL_OK;
}

/* Makes a field a list of the values that were set aside. */
static fl_status borrow_field(fl_collator *collator, const char *name, fl_error *err) {
    fl_batch_field *field = fl_batch_find(collator->batch, name);
    if (!field)
        field = fl_batch_add(collator->batch, name);
    fl_value *items = fl_arena_alloc(&collator->arena, (size_t)collator->count, sizeof *items);
    if (!field || !items)
        return fl_fail_memory(err);
    for (int64_t i = 0; i < collator->count; i++)
        items[i] = *fl_sample_get(&collator->asides[i]->sample, name);
    field->items = items;
    field->is_borrowed = true;
    return FL_OK;
}

static fl_status stack_field(fl_collator *collator, fl_batch_field *field, fl_error *err) {
    const fl_value *items = field->items, *first = items;
    for (int64_t i = 0; i < collator->count; i++) {
        const fl_value *value = &items[i];
        if (value->kind != FL_KIND_ARRAY)
            return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' is %s, and not numbers", field->name,
                           fl_type_name(value).text);
        if (!fl_value_same_type(value, first)) {
            bool lacks_grouping =
                !collator->has_buckets && fl_plan_bucket_op(collator->data->plans);
            fl_error_set(err, FL_ERR_MISMATCH, 0,
                         "field '%s' is %s, but %s in sample %" PRId64
                         " of the same batch; %s before batch()%s",
                         field->name, fl_type_name(value).text, fl_type_name(first).text,
                         collator->ids[0],
                         value->dtype == first->dtype ? "resize, crop or pad them to one shape"
                                                      : "convert them to one type",
                         lacks_grouping ? ", or give that group_by='aspect_ratio'" : "");
            return blame_sample(collator, i, err);
        }
    }
    fl_buffer *filled = first->ndim < FL_MAX_DIMS
                            ? fl_stacks_take(&collator->stacks, items, collator->count)
                            : NULL;
    if (filled) {
        fl_batch_adopt_array(collator->batch, field, stacked_type(first, collator->count), filled);
        return FL_OK;
    }
    void *rows;
    FL_TRY(allocate_rows(collator, field->name, first, collator->count, &rows, err));
    for (int64_t i = 0; first->size_bytes && i < collator->count; i++)
        memcpy((uint8_t *)rows + (size_t)i * first->size_bytes, items[i].data, first->size_bytes);
    return FL_OK;
}

/* Arrays are stacked. A field that is ragged or nullable, or anything else in any sample, is a
 * list. */
static fl_status settle_field(fl_collator *collator, fl_batch_field *field, fl_error *err) {
    const fl_schema *schema = &collator->data->collated_schema;
    const fl_field_spec *spec = fl_schema_find(schema, field->name);
    bool is_list = (spec && (spec->is_ragged || spec->is_nullable)) ||
                   (schema->is_open && fl_schema_find_listed(schema, field->name)) ||
                   fl_roles_is_per_box(&schema->roles, field->name);
    for (int64_t i = 0; !is_list && i < collator->count; i++)
        is_list = field->items[i].kind != FL_KIND_ARRAY;
    return is_list ? fl_batch_copy_list(collator->batch, collator->pool, field,
                                        spec && !spec->is_loose ? &spec->type : NULL, err)
                   : stack_field(collator, field, err);
}

typedef struct batch_call {
    fl_batch_call call; /* first, so that it leads back here */
    fl_collator *collator;
} batch_call;

static fl_status stack_for_op(fl_batch_call *call, const char *name, fl_error *err) {
    fl_batch_field *field = fl_batch_find(call->batch, name);
    if (!field)
        return fl_fail(err, FL_ERR_ARGUMENT, "the batch has no field '%s'", name);
    return field->buffer ? FL_OK : stack_field(((batch_call *)call)->collator, field, err);
}

static void blame_for_op(fl_batch_call *call, int64_t index, fl_error *err) {
    blame_sample(((batch_call *)call)->collator, index, err);
}

static fl_status run_batch_steps(fl_collator *collator, fl_meter *meter, fl_error *err) {
    const fl_dataset *data = collator->data;
    bool *is_valid = fl_arena_alloc(&collator->arena, (size_t)collator->count, sizeof *is_valid);
    if (!is_valid)
        return fl_fail_memory(err);
    for (int64_t i = 0; i < collator->count; i++)
        is_valid[i] = collator->states[i] == VALID;
    fl_meter_enter(meter, FL_STAGE_TRANSFORM);
    for (size_t i = 0; i < data->collated_op_count; i++) {
        const fl_plan_op *entry = &data->batch_ops[i];
        fl_rng rng = {fl_hash_add(collator->asides[0]->ticket.random_key, entry->key), 0};
        collator->batch->roles = &entry->roles;
        batch_call own = {{collator->batch, collator->pool, &collator->arena, rng, is_valid,
                           stack_for_op, blame_for_op, &collator->stacks, .data = data},
                          collator};
        FL_TRY(fl_run_batch_op(entry, &own.call, err));
    }
    fl_meter_enter(meter, FL_STAGE_COLLATE);
    return FL_OK;
}

static fl_status add_ids(fl_collator *collator, fl_error *err) {
    fl_value id = fl_array_value(FL_INT64, 0, NULL, NULL);
    fl_value flag = fl_array_value(FL_BOOL, 0, NULL, NULL);
    void *ids, *valid;
    FL_TRY(allocate_rows(collator, "__id__", &id, collator->count, &ids, err));
    FL_TRY(allocate_rows(collator, "__valid__", &flag, collator->count, &valid, err));
    for (int64_t i = 0; i < collator->count; i++) {
        ((int64_t *)ids)[i] = collator->ids[i];
        ((uint8_t *)valid)[i] = collator->states[i] == VALID;
    }
    return FL_OK;
}

static fl_status add_sources(fl_collator *collator, fl_error *err) {
    const fl_dataset *data = collator->data;
    fl_value index = fl_array_value(FL_INT64, 0, NULL, NULL);
    void *sources;
    FL_TRY(allocate_rows(collator, "__source__", &index, collator->count, &sources, err));
    for (int64_t i = 0; i < collator->count; i++) {
        size_t part = data->part_count - 1;
        while (data->parts[part].first_id > collator->ids[i])
            part--;
        ((int64_t *)sources)[i] = (int64_t)part;
    }
    return FL_OK;
}

/* The pixels or the tokens of one sample's array, whose dimensions are the last `ndim` of `value`.
 */
static int64_t count_units(const fl_value *value, int32_t ndim, bool is_image) {
    const int64_t *shape = value->shape + value->ndim - ndim;
    if (value->kind != FL_KIND_ARRAY)
        return 0;
    if (!is_image)
        return ndim == 1 && value->dtype < FL_FLOAT16 ? shape[0] : 0;
    if (ndim == 3 && shape[2] > FL_MAX_CHANNELS)
        return shape[1] * shape[2];
    return ndim == 2 || ndim == 3 ? shape[0] * shape[1] : 0;
}

/* Before any padding. */
static void count_content(const fl_batch *batch, fl_counters *counters) {
    for (const fl_batch_field *field = batch->fields; field < batch->fields + batch->count;
         field++) {
        bool is_image = strcmp(field->name, "image") == 0;
        if (!is_image && strcmp(field->name, "input_ids") != 0 &&
            strcmp(field->name, "source") != 0 && strcmp(field->name, "target") != 0)
            continue;
        int64_t *total = is_image ? &counters->pixels : &counters->tokens;
        if (field->buffer)
            *total += batch->size * count_units(&field->array, field->array.ndim - 1, is_image);
        for (int64_t i = 0; field->items && i < batch->size; i++)
            *total += count_units(&field->items[i], field->items[i].ndim, is_image);
    }
}

fl_status fl_collator_finish(fl_collator *collator, fl_meter *meter, fl_batch **out,
                             fl_error *err) {
    fl_batch *batch = collator->batch;
    close_gaps(collator);
    batch->size = collator->count;
    for (fl_batch_field *field = batch->fields; field < batch->fields + batch->count; field++) {
        fl_value *array = &field->array;
        array->shape[0] = batch->size;
        *array = fl_array_value(array->dtype, array->ndim, array->shape, array->data);
    }
    if (collator->sets_aside) {
        FL_TRY(check_same_fields(collator, err));
        const fl_sample *first = &collator->asides[0]->sample;
        for (size_t i = 0; i < first->count; i++)
            FL_TRY(borrow_field(collator, first->fields[i].name, err));
    }
    count_content(batch, &meter->counters);
    if (collator->data->collated_op_count)
        FL_TRY(run_batch_steps(collator, meter, err));
    for (size_t i = 0; i < batch->count; i++)
        if (batch->fields[i].is_borrowed)
            FL_TRY(settle_field(collator, &batch->fields[i], err));
    FL_TRY(add_ids(collator, err));
    if (collator->data->is_mixed)
        FL_TRY(add_sources(collator, err));
    *out = batch;
    collator->batch = NULL;
    fl_stacks_clear(&collator->stacks);
    return FL_OK;
}
