#include "engine/collate.h"

#include <inttypes.h>
#include <string.h>

/* From here on, a buffer will have left the cache by the time that the consumer reads it. */
#define LARGE_BUFFER_BYTES ((size_t)8 << 20)

typedef struct fl_collated {
    bool is_stored;
    bool is_valid;
    fl_ticket ticket;
    fl_sample aside; /* the id, and the fields that have no target */
} entry;

fl_status fl_collator_init(fl_collator *collator, const fl_schema *schema, fl_pool *pool,
                           int thread_count, fl_error *err) {
    *collator = (fl_collator){.schema = schema, .pool = pool};
    collator->asides = fl_alloc_zeroed((size_t)thread_count, sizeof *collator->asides);
    if (!collator->asides)
        return fl_fail_memory(err);
    collator->thread_count = thread_count;
    return FL_OK;
}

void fl_collator_discard(fl_collator *collator) {
    fl_batch_release(collator->batch);
    collator->batch = NULL;
    fl_arena_reset(&collator->arena);
    for (int i = 0; i < collator->thread_count; i++)
        fl_arena_reset(&collator->asides[i]);
}

void fl_collator_free(fl_collator *collator) {
    fl_batch_release(collator->batch);
    fl_arena_free(&collator->arena);
    for (int i = 0; i < collator->thread_count; i++)
        fl_arena_free(&collator->asides[i]);
    fl_free(collator->asides);
}

/* Gives a field room for `rows` arrays of `type`. Its first dimension is set at the end. */
static fl_status allocate_array(fl_collator *collator, fl_batch_field *field, const fl_value *type,
                                int64_t rows, fl_error *err) {
    if (!field)
        return fl_fail_memory(err);
    if (type->ndim == FL_MAX_DIMS)
        return fl_fail(err, FL_ERR_ARGUMENT, "field '%s' has too many dimensions to stack",
                       field->name);
    size_t size_bytes;
    if (!__builtin_mul_overflow(type->size_bytes, (size_t)rows, &size_bytes))
        field->buffer = fl_pool_take(collator->pool, size_bytes);
    if (!field->buffer)
        return fl_fail(err, FL_ERR_MEMORY,
                       "out of memory for %" PRId64 " samples of field '%s', which is %s", rows,
                       field->name, fl_type_name(type).text);
    collator->batch->size_bytes += field->buffer->capacity_bytes;
    int64_t shape[FL_MAX_DIMS] = {1};
    memcpy(shape + 1, type->shape, (size_t)type->ndim * sizeof *shape);
    field->array = fl_array_value(type->dtype, type->ndim + 1, shape, field->buffer->data);
    return FL_OK;
}

fl_status fl_collator_open(fl_collator *collator, int64_t count, int64_t capacity, fl_error *err) {
    const fl_schema *schema = collator->schema;
    fl_collator_discard(collator);
    collator->count = count;
    collator->target_count = 0;
    collator->batch = fl_alloc_zeroed(1, sizeof *collator->batch);
    collator->targets = fl_arena_alloc(&collator->arena, schema->count, sizeof(fl_target));
    collator->entries = fl_arena_alloc(&collator->arena, (size_t)count, sizeof(entry));
    if (!collator->batch || !collator->targets || !collator->entries)
        return fl_fail_memory(err);
    for (int64_t i = 0; i < count; i++)
        collator->entries[i].is_stored = false;

    for (const fl_field_spec *spec = schema->fields; spec < schema->fields + schema->count;
         spec++) {
        fl_batch_field *field = fl_batch_add(collator->batch, spec->name);
        if (!field)
            return fl_fail_memory(err);
        if (!fl_spec_is_fixed(spec))
            continue;
        FL_TRY(allocate_array(collator, field, &spec->type, capacity, err));
        collator->targets[collator->target_count++] = (fl_target){
            spec, field->buffer->data, field->buffer->capacity_bytes >= LARGE_BUFFER_BYTES};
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

fl_status fl_collator_store(fl_collator *collator, int64_t index, const fl_ticket *ticket,
                            const fl_sample *sample, bool is_valid, int thread, fl_meter *meter,
                            fl_error *err) {
    entry *stored = &collator->entries[index];
    *stored =
        (entry){false, is_valid, *ticket, {.arena = &collator->asides[thread], .id = sample->id}};
    for (const fl_field *field = sample->fields; field < sample->fields + sample->count; field++) {
        const fl_target *target =
            fl_find_target(collator->targets, collator->target_count, field->name);
        if (target) {
            FL_TRY(write_in_place(target, index, field, err));
        } else {
            fl_meter_enter(meter, FL_STAGE_COLLATE);
            FL_TRY(fl_sample_set(&stored->aside, field->name, &field->value, err));
        }
    }
    if (sample->key && (stored->aside.count || collator->schema->is_open)) {
        stored->aside.key = fl_arena_copy(stored->aside.arena, sample->key, strlen(sample->key));
        if (!stored->aside.key)
            return fl_fail_memory(err);
    }
    stored->is_stored = true;
    return FL_OK;
}

bool fl_collator_is_empty(const fl_collator *collator) {
    for (int64_t i = 0; i < collator->count; i++)
        if (collator->entries[i].is_stored)
            return false;
    return true;
}

static void close_gaps(fl_collator *collator) {
    int64_t kept = 0;
    for (int64_t i = 0; i < collator->count; i++) {
        if (!collator->entries[i].is_stored)
            continue;
        for (size_t t = 0; kept < i && t < collator->target_count; t++) {
            uint8_t *rows = collator->targets[t].rows;
            size_t row_bytes = collator->targets[t].spec->type.size_bytes;
            memcpy(rows + (size_t)kept * row_bytes, rows + (size_t)i * row_bytes, row_bytes);
        }
        collator->entries[kept++] = collator->entries[i];
    }
    collator->count = kept;
}

static fl_status blame_entry(const entry *odd, fl_error *err) {
    fl_blame(err, &odd->ticket, odd->aside.id, odd->aside.key, FL_STAGE_COLLATE);
    return FL_ERR_MISMATCH;
}

static const char *find_lone_field(const fl_sample *sample, const fl_sample *other) {
    for (size_t i = 0; i < sample->count; i++)
        if (!fl_sample_find(other, sample->fields[i].name))
            return sample->fields[i].name;
    return NULL;
}

static fl_status check_same_fields(const fl_collator *collator, fl_error *err) {
    const fl_sample *first = &collator->entries[0].aside;
    for (const entry *each = collator->entries + 1; each < collator->entries + collator->count;
         each++) {
        const char *extra = find_lone_field(&each->aside, first);
        const char *lone = extra ? extra : find_lone_field(first, &each->aside);
        if (!lone)
            continue;
        fl_error_set(err, FL_ERR_MISMATCH, 0,
                     "it %s the field '%s', unlike sample %" PRId64
                     " of the same batch; return the same fields for every sample",
                     extra ? "has" : "lacks", lone, first->id);
        return blame_entry(each, err);
    }
    return FL_OK;
}

static const fl_value *value_at(const fl_collator *collator, int64_t index, const char *name) {
    return fl_sample_get(&collator->entries[index].aside, name);
}

static fl_status stack_field(fl_collator *collator, fl_batch_field *field, fl_error *err) {
    const fl_value *first = value_at(collator, 0, field->name);
    FL_TRY(allocate_array(collator, field, first, collator->count, err));
    for (int64_t i = 0; i < collator->count; i++) {
        const fl_value *value = value_at(collator, i, field->name);
        if (!fl_value_same_type(value, first)) {
            fl_error_set(err, FL_ERR_MISMATCH, 0,
                         "field '%s' is %s, but %s in sample %" PRId64
                         " of the same batch; %s before batch()",
                         field->name, fl_type_name(value).text, fl_type_name(first).text,
                         collator->entries[0].aside.id,
                         value->dtype == first->dtype ? "resize, crop or pad them to one shape"
                                                      : "convert them to one type");
            return blame_entry(&collator->entries[i], err);
        }
        memcpy(field->buffer->data + (size_t)i * first->size_bytes, value->data, first->size_bytes);
    }
    return FL_OK;
}

static fl_status list_field(fl_collator *collator, fl_batch_field *field, fl_error *err) {
    enum {
        ALIGNMENT = 16
    };
    size_t used = fl_round_up((size_t)collator->count * sizeof(fl_value), ALIGNMENT), total = used;
    for (int64_t i = 0; i < collator->count; i++)
        total += fl_round_up(value_at(collator, i, field->name)->size_bytes, ALIGNMENT);
    field->items = fl_alloc(total, 1);
    if (!field->items)
        return fl_fail_memory(err);
    collator->batch->size_bytes += total;
    for (int64_t i = 0; i < collator->count; i++) {
        fl_value *item = &field->items[i];
        *item = *value_at(collator, i, field->name);
        item->data = memcpy((uint8_t *)field->items + used, item->data, item->size_bytes);
        used += fl_round_up(item->size_bytes, ALIGNMENT);
    }
    return FL_OK;
}

/* Arrays are stacked. A field that is anything else, in any sample, is a list. */
static fl_status gather_field(fl_collator *collator, const char *name, fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(collator->schema, name);
    fl_batch_field *field = spec ? &collator->batch->fields[spec - collator->schema->fields]
                                 : fl_batch_add(collator->batch, name);
    if (!field)
        return fl_fail_memory(err);
    for (int64_t i = 0; i < collator->count; i++)
        if (value_at(collator, i, name)->kind != FL_KIND_ARRAY)
            return list_field(collator, field, err);
    return stack_field(collator, field, err);
}

static fl_status add_ids(fl_collator *collator, fl_error *err) {
    fl_batch *batch = collator->batch;
    fl_value id = fl_array_value(FL_INT64, 0, NULL, NULL);
    fl_value flag = fl_array_value(FL_BOOL, 0, NULL, NULL);
    FL_TRY(allocate_array(collator, fl_batch_add(batch, "__id__"), &id, collator->count, err));
    FL_TRY(allocate_array(collator, fl_batch_add(batch, "__valid__"), &flag, collator->count, err));
    int64_t *ids = (void *)batch->fields[batch->count - 2].buffer->data;
    uint8_t *valid = batch->fields[batch->count - 1].buffer->data;
    for (int64_t i = 0; i < collator->count; i++) {
        ids[i] = collator->entries[i].aside.id;
        valid[i] = collator->entries[i].is_valid;
    }
    return FL_OK;
}

fl_status fl_collator_finish(fl_collator *collator, fl_batch **out, fl_error *err) {
    close_gaps(collator);
    FL_TRY(check_same_fields(collator, err));
    const fl_sample *first = &collator->entries[0].aside;
    for (size_t i = 0; i < first->count; i++)
        FL_TRY(gather_field(collator, first->fields[i].name, err));
    FL_TRY(add_ids(collator, err));

    fl_batch *batch = collator->batch;
    batch->size = collator->count;
    for (fl_batch_field *field = batch->fields; field < batch->fields + batch->count; field++) {
        field->array.shape[0] = batch->size;
        field->array.size_bytes *= (size_t)batch->size;
    }
    *out = batch;
    collator->batch = NULL;
    return FL_OK;
}
