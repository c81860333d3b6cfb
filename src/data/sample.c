#include "data/sample.h"

#include "data/schema.h"

#include <string.h>

fl_field *fl_sample_find(const fl_sample *sample, const char *name) {
    for (size_t i = 0; i < sample->count; i++)
        if (strcmp(sample->fields[i].name, name) == 0)
            return &sample->fields[i];
    return NULL;
}

fl_status fl_sample_append(fl_sample *sample, const char *name, fl_value value, fl_error *err) {
    if (sample->count == sample->capacity) {
        size_t capacity = FL_MAX(2 * sample->capacity, 4);
        fl_field *fields = fl_arena_alloc(sample->arena, capacity, sizeof *fields);
        if (!fields)
            return fl_fail_memory(err);
        if (sample->count)
            memcpy(fields, sample->fields, sample->count * sizeof *fields);
        sample->fields = fields;
        sample->capacity = capacity;
    }
    sample->fields[sample->count++] = (fl_field){.name = name, .value = value};
    return FL_OK;
}

fl_status fl_sample_append_extent(fl_sample *sample, const char *name, fl_extent extent,
                                  fl_error *err) {
    FL_TRY(fl_sample_append(sample, name, fl_bytes_value(FL_KIND_BYTES, NULL, 0), err));
    sample->fields[sample->count - 1].extent = extent;
    return FL_OK;
}

fl_status fl_sample_put(fl_sample *sample, const char *name, fl_value value, fl_error *err) {
    fl_field *field = fl_sample_find(sample, name);
    if (!field)
        return fl_sample_append(sample, name, value, err);
    *field = (fl_field){.name = name, .value = value};
    return FL_OK;
}

fl_status fl_sample_fail_missing(const fl_sample *sample, const char *name, fl_error *err) {
    char names[1024];
    fl_text text = fl_text_over(names, sizeof names);
    for (size_t i = 0; i < sample->count; i++)
        fl_text_add(&text, "%s'%s'", i ? ", " : "", sample->fields[i].name);
    fl_status status = sample->is_irregular ? FL_ERR_CORRUPT : FL_ERR_ARGUMENT;
    return fl_fail(err, status, "the sample has no field '%s'; it has %s", name,
                   sample->count ? names : "none");
}

int64_t fl_sample_id(const fl_sample *sample) {
    return sample->id;
}

size_t fl_sample_field_count(const fl_sample *sample) {
    return sample->count;
}

const char *fl_sample_field_name(const fl_sample *sample, size_t index) {
    return index < sample->count ? sample->fields[index].name : NULL;
}

const fl_value *fl_sample_get(const fl_sample *sample, const char *name) {
    const fl_field *field = fl_sample_find(sample, name);
    return field ? &field->value : NULL;
}

fl_status fl_sample_set(fl_sample *sample, const char *name, const fl_value *value, fl_error *err) {
    FL_TRY(fl_check_field_name(name, err));
    FL_TRY(fl_value_check(value, name, err));
    fl_value copy = *value;
    copy.data = fl_arena_copy(sample->arena, value->data, value->size_bytes);
    name = fl_arena_copy(sample->arena, name, strlen(name));
    if (!copy.data || !name)
        return fl_fail_memory(err);
    return fl_sample_put(sample, name, copy, err);
}

void fl_sample_remove(fl_sample *sample, const char *name) {
    fl_field *field = fl_sample_find(sample, name);
    if (!field)
        return;
    sample->count--;
    memmove(field, field + 1, (size_t)(sample->fields + sample->count - field) * sizeof *field);
}

typedef struct owned_sample {
    fl_sample sample;
    fl_arena arena;
} owned_sample;

fl_sample *fl_sample_create(void) {
    owned_sample *owned = fl_alloc_zeroed(1, sizeof *owned);
    if (!owned)
        return NULL;
    owned->sample.arena = &owned->arena;
    return &owned->sample;
}

void fl_sample_release(fl_sample *sample) {
    if (!sample)
        return;
    fl_arena_free(sample->arena);
    fl_free(sample);
}
