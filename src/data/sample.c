#include "data/sample.h"

#include "data/schema.h"

#include <inttypes.h>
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

fl_status fl_sample_file(const fl_sample *sample, const char **out, fl_error *err) {
    *out = sample->file ? sample->file : sample->key;
    return sample->key ? FL_OK
                       : fl_fail(err, FL_ERR_ARGUMENT,
                                 "the sample does not come from one file; give its source a field "
                                 "of names, and use that");
}

fl_status fl_name_partner(const fl_sample *partner, fl_status status, fl_error *err) {
    const char *key = partner->key;
    if (status > FL_PENDING)
        fl_error_prefix(err, "its partner, sample %" PRId64 "%s%s%s: ", partner->id,
                        key ? " (" : "", key ? key : "", key ? ")" : "");
    return status;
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
    name = fl_arena_copy(sample->arena, name, strlen(name));
    if (!name || !fl_value_copy(&copy, sample->arena))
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

bool fl_same_chunk(fl_chunk_key a, fl_chunk_key b) {
    return a.number == b.number && a.owner == b.owner && a.type == b.type;
}

static fl_status add_chunk_use(fl_sample *sample, fl_chunk_use use, fl_error *err) {
    fl_chunk_use **link = &sample->chunks;
    for (; *link; link = &(*link)->next)
        if (fl_same_chunk((*link)->key, use.key))
            return FL_OK;
    *link = fl_arena_alloc(sample->arena, 1, sizeof use);
    if (!*link)
        return fl_fail_memory(err);
    use.next = NULL;
    **link = use;
    return FL_OK;
}

fl_status fl_sample_request_chunk(fl_sample *sample, fl_chunk_key key, size_t expected_bytes,
                                  fl_error *err) {
    return add_chunk_use(sample, (fl_chunk_use){.key = key, .expected_bytes = expected_bytes}, err);
}

const void *fl_sample_chunk(const fl_sample *sample, fl_chunk_key key) {
    for (const fl_chunk_use *use = sample->chunks; use; use = use->next)
        if (use->is_ready && fl_same_chunk(use->key, key))
            return use->decoded;
    return NULL;
}

bool fl_sample_needs_fetch(const fl_sample *sample) {
    for (size_t i = 0; i < sample->count; i++)
        if (fl_field_needs_fetch(&sample->fields[i]))
            return true;
    return sample->partner && fl_sample_needs_fetch(sample->partner);
}

bool fl_sample_needs_reads(const fl_sample *sample) {
    for (const fl_chunk_use *use = sample->chunks; use; use = use->next)
        if (!use->is_ready)
            return true;
    return fl_sample_needs_fetch(sample);
}

fl_status fl_sample_add_later_file(fl_sample *sample, uint64_t uri_hash, fl_error *err) {
    fl_later_file *added = fl_arena_alloc(sample->arena, 1, sizeof *added);
    if (!added)
        return fl_fail_memory(err);
    *added = (fl_later_file){sample->later_files, uri_hash};
    sample->later_files = added;
    return FL_OK;
}

typedef struct fl_thread_state {
    struct fl_thread_state *next;
    const void *owner;
    void (*release)(void *state);
    void *state;
} thread_state;

void **fl_sample_thread_state(fl_sample *sample, const void *owner, void (*release)(void *state)) {
    if (!sample->thread_states)
        return NULL;
    thread_state **link = &sample->thread_states->first;
    while (*link && (*link)->owner != owner)
        link = &(*link)->next;
    if (!*link)
        *link = fl_clone(&(thread_state){.owner = owner, .release = release}, 1, sizeof **link);
    return *link ? &(*link)->state : NULL;
}

void fl_thread_states_free(fl_thread_states *states) {
    while (states->first) {
        thread_state *freed = states->first;
        states->first = freed->next;
        if (freed->state)
            freed->release(freed->state);
        fl_free(freed);
    }
}

/* False if memory ran out. */
static bool copy_text(fl_arena *arena, const char **text) {
    return !*text || (*text = fl_arena_copy(arena, *text, strlen(*text)));
}

fl_status fl_sample_copy(fl_sample *copy, const fl_sample *sample, fl_error *err) {
    fl_arena *arena = copy->arena;
    *copy = *sample;
    copy->arena = arena;
    copy->count = copy->capacity = 0;
    copy->partner = NULL;
    copy->chunks = NULL;
    copy->later_files = NULL;
    copy->places = NULL;
    copy->keep = NULL;
    copy->shared_sizes = NULL; /* together() never spans two rounds */
    if (sample->stated_size)
        copy->stated_size =
            (const void *)fl_arena_copy(arena, sample->stated_size, sizeof(fl_stated_size));
    if (!copy_text(arena, &copy->key) || !copy_text(arena, &copy->file) ||
        (sample->stated_size && !copy->stated_size))
        return fl_fail_memory(err);
    for (const fl_field *field = sample->fields; field < sample->fields + sample->count; field++) {
        fl_field own = *field;
        own.is_kept = false;
        if (!fl_value_copy(&own.value, arena) || !copy_text(arena, &own.name) ||
            !copy_text(arena, &own.extent.uri))
            return fl_fail_memory(err);
        FL_TRY(fl_sample_append(copy, own.name, own.value, err));
        copy->fields[copy->count - 1] = own;
    }
    for (const fl_later_file *file = sample->later_files; file; file = file->next)
        FL_TRY(fl_sample_add_later_file(copy, file->uri_hash, err));
    for (const fl_chunk_use *use = sample->chunks; use; use = use->next)
        FL_TRY(add_chunk_use(copy, *use, err));
    if (!sample->partner)
        return FL_OK;
    if (!(copy->partner = fl_arena_alloc(arena, 1, sizeof *copy)))
        return fl_fail_memory(err);
    copy->partner->arena = arena;
    return fl_sample_copy(copy->partner, sample->partner, err);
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
