#include "pipeline/plugins/ranges.h"

#include "cache/index.h"
#include "data/pointer.h"
#include "io/http/url.h"
#include "io/providers/uri.h"
#include "io/store.h"
#include "ops/image/decode.h"

#include <stdio.h>
#include <string.h>

/* A range is named by this and its file's field. Its extent keeps the offset once it is read. */
#define RANGE_MARK "\2"
/* The same for the file that a struct names by its path, so that the struct stays as it is. */
#define NAMED_MARK RANGE_MARK RANGE_MARK
/* The same for the URI of a file that is not the sample's own, which a whole read forgets. */
#define URI_MARK RANGE_MARK "\3"

static bool is_range_of(const fl_field *field, const char *name) {
    return field->name[0] == RANGE_MARK[0] && strcmp(field->name + 1, name) == 0;
}

void fl_drop_ranges(fl_sample *sample) {
    size_t count = 0;
    for (size_t i = 0; i < sample->count; i++)
        if (sample->fields[i].name[0] != RANGE_MARK[0])
            sample->fields[count++] = sample->fields[i];
    sample->count = count;
}

static fl_status check_file(const fl_value *type, const char *name, fl_status status,
                            fl_error *err) {
    if (type->kind == FL_KIND_NULL || fl_check_encoded(type, name, NULL) == FL_OK)
        return FL_OK;
    return fl_fail(err, status, "it takes the bytes of a file, but '%s' is %s; %s", name,
                   fl_type_name(type).text,
                   type->kind == FL_KIND_TEXT ? "if that is a path, put ops.read_file() before it"
                                              : "name the right field with field=");
}

fl_status fl_plugin_take_file(fl_plugin_call *call, const char *name) {
    fl_schema *schema = call->schema;
    if (!fl_plugin_allows(call, schema && !schema->taken_file[0], "take_file"))
        return call->reported;
    FL_TRY(fl_plugin_fatal(call, fl_check_field_name(name, call->err)));
    FL_TRY(fl_plugin_fatal(call, fl_schema_require(schema, name, call->err)));
    const fl_field_spec *spec = fl_schema_find(schema, name);
    if (spec && !spec->is_loose)
        FL_TRY(fl_plugin_fatal(call, check_file(&spec->type, name, FL_ERR_ARGUMENT, call->err)));
    snprintf(schema->taken_file, sizeof schema->taken_file, "%s", name);
    return FL_OK;
}

/* A file that is open: held, or else in memory. */
typedef struct open_file {
    fl_field field;
    uint64_t start; /* in the object that holds it */
    uint64_t size_bytes;
    const uint8_t *data;
} open_file;

/* The field of the file that a struct names, once that has been opened; or else `field`. */
static fl_field *named_by(const fl_sample *sample, fl_field *field) {
    for (fl_field *each = sample->fields; each < sample->fields + sample->count; each++)
        if (strncmp(each->name, NAMED_MARK, 2) == 0 && strcmp(each->name + 2, field->name) == 0)
            return each;
    return field;
}

static fl_status add_named(fl_plugin_call *call, const fl_field *named, fl_field **out) {
    fl_sample *sample = call->sample;
    const char *hidden = fl_arena_print(call->arena, NAMED_MARK "%s", named->name);
    if (!hidden)
        return fl_fail_memory(call->err);
    FL_TRY(fl_sample_append_extent(sample, hidden, named->extent, call->err));
    *out = &sample->fields[sample->count - 1];
    (*out)->is_extra = true;
    return FL_OK;
}

static fl_status find_file(fl_plugin_call *call, const char *name, open_file *out) {
    fl_sample *sample = call->sample;
    fl_field *field = fl_sample_find(sample, name);
    if (!field)
        return fl_sample_fail_missing(sample, name, call->err);
    if (field->value.kind == FL_KIND_STRUCT)
        field = named_by(sample, field);
    if (!field->extent.uri) {
        fl_status if_wrong = sample->is_irregular ? FL_ERR_CORRUPT : FL_ERR_ARGUMENT;
        FL_TRY(check_file(&field->value, name, if_wrong, call->err));
        fl_bytes bytes;
        fl_field named = *field;
        fl_status status = fl_encoded_file(&named, call->arena, &bytes, call->err);
        if (status != FL_PENDING) {
            *out = (open_file){*field, 0, bytes.size, bytes.size ? bytes.data : (const void *)""};
            return status;
        }
        FL_TRY(add_named(call, &named, &field));
    }
    fl_field_hold(field);
    const fl_extent *extent = &field->extent;
    bool is_whole = extent->size_bytes == FL_WHOLE_OBJECT;
    *out = (open_file){*field, is_whole ? 0 : extent->offset,
                       is_whole ? extent->revision.size_bytes : extent->size_bytes, NULL};
    return fl_field_needs_fetch(field) ? FL_PENDING : FL_OK;
}

/* Only a read of a whole object refuses a pointer, or undoes a Content-Encoding that its listing
 * did not show. */
static bool needs_whole_read(fl_plugin_call *call, const char *name, const fl_extent *extent) {
    if (!extent->uri || extent->size_bytes != FL_WHOLE_OBJECT)
        return false;
    if (extent->revision.size_bytes <= FL_TINY_FILE_BYTES)
        return true;
    size_t size_bytes;
    const uint8_t *head = fl_plugin_find_range(call, name, 0, &size_bytes);
    if (!fl_is_remote(extent->uri) || size_bytes < 3 || memcmp(head, "\x1f\x8b\x08", 3) != 0)
        return false;
    fl_uri uri = fl_uri_split(extent->uri);
    return !fl_uri_names_gzip(&uri);
}

/* Lets a failure of the call name the file, if it is not the sample's own. */
static fl_status note_other_file(fl_plugin_call *call, const fl_field *field) {
    if (!field->is_extra)
        return FL_OK;
    const char *hidden = fl_arena_print(call->arena, URI_MARK "%s", field->name);
    if (!hidden)
        return fl_fail_memory(call->err);
    const char *uri = field->extent.uri;
    if (uri)
        FL_TRY(fl_sample_put(call->sample, hidden,
                             fl_bytes_value(FL_KIND_BYTES, uri, strlen(uri) + 1), call->err));
    const fl_value *noted = fl_sample_get(call->sample, hidden);
    if (noted)
        call->other_file = noted->data;
    return FL_OK;
}

fl_status fl_plugin_open_file(fl_plugin_call *call, const char *name, fl_plugin_file *out) {
    if (!fl_plugin_allows(call, call->may_read && out->size, "open_file"))
        return call->reported;
    open_file file = {0};
    fl_status status = find_file(call, name, &file);
    if (status > FL_PENDING)
        return fl_plugin_fatal(call, status);
    FL_TRY(fl_plugin_fatal(call, note_other_file(call, &file.field)));
    FL_TRY(status);
    if (needs_whole_read(call, name, &file.field.extent)) {
        fl_sample_find(call->sample, file.field.name)->fetching = FL_FETCH_BYTES;
        return FL_PENDING;
    }
    fl_plugin_file own = {out->size, file.size_bytes, file.data};
    memcpy(out, &own, FL_MIN(out->size, sizeof own));
    return FL_OK;
}

static bool find_open_file(fl_plugin_call *call, const char *name, const char *function,
                           open_file *out) {
    return fl_plugin_allows(call, call->may_read && find_file(call, name, out) == FL_OK, function);
}

void fl_plugin_file_key(fl_plugin_call *call, const char *name, uint64_t out[2]) {
    open_file file = {0};
    fl_hash128 key = {0};
    if (find_open_file(call, name, "file_key", &file)) {
        const fl_extent *extent = &file.field.extent;
        key = file.data ? fl_hash_bytes128(0, file.data, file.size_bytes)
                        : fl_index_key_add((fl_hash128){file.start, file.size_bytes},
                                           fl_store_identity(extent->uri), extent->revision);
    }
    out[0] = key.low;
    out[1] = key.high;
}

fl_status fl_plugin_request_range(fl_plugin_call *call, const char *name, uint64_t offset,
                                  uint64_t size_bytes) {
    open_file file = {0};
    if (!find_open_file(call, name, "request_range", &file))
        return call->reported;
    if (file.data || offset >= file.size_bytes || !size_bytes)
        return FL_OK;
    fl_sample *sample = call->sample;
    fl_extent range = {file.field.extent.uri, file.start + offset,
                       FL_MIN(size_bytes, file.size_bytes - offset),
                       .revision = file.field.extent.revision};
    const char *hidden = fl_arena_print(call->arena, RANGE_MARK "%s", name);
    FL_TRY(fl_plugin_fatal(call, hidden ? fl_sample_append_extent(sample, hidden, range, call->err)
                                        : fl_fail_memory(call->err)));
    sample->fields[sample->count - 1].is_extra = file.field.is_extra;
    return FL_OK;
}

const uint8_t *fl_plugin_find_range(fl_plugin_call *call, const char *name, uint64_t offset,
                                    size_t *available_bytes) {
    open_file file = {0};
    *available_bytes = 0;
    if (!find_open_file(call, name, "find_range", &file) || offset >= file.size_bytes)
        return NULL;
    if (file.data) {
        *available_bytes = file.size_bytes - offset;
        return file.data + offset;
    }
    const uint8_t *found = NULL;
    const fl_sample *sample = call->sample;
    for (const fl_field *range = sample->fields; range < sample->fields + sample->count; range++) {
        uint64_t skipped = file.start + offset - range->extent.offset; /* huge if it starts later */
        if (range->extent.uri || skipped >= range->value.size_bytes ||
            range->value.size_bytes - skipped <= *available_bytes || !is_range_of(range, name))
            continue;
        *available_bytes = range->value.size_bytes - skipped;
        found = (const uint8_t *)range->value.data + skipped;
    }
    return found;
}
