#include "data/schema.h"

#include "base/memory.h"

#include <string.h>

fl_status fl_check_field_name(const char *name, fl_error *err) {
    if (!name || !name[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "a field needs a name");
    if (strlen(name) > FL_MAX_NAME_BYTES)
        return fl_fail(err, FL_ERR_ARGUMENT, "the field name '%.40s...' is longer than %d bytes",
                       name, FL_MAX_NAME_BYTES);
    if (strcmp(name, "__id__") == 0 || strcmp(name, "__valid__") == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "the loader adds '%s' itself; use another field name",
                       name);
    return FL_OK;
}

fl_field_spec *fl_schema_find(const fl_schema *schema, const char *name) {
    for (size_t i = 0; i < schema->count; i++)
        if (strcmp(schema->fields[i].name, name) == 0)
            return &schema->fields[i];
    return NULL;
}

char *fl_schema_find_listed(const fl_schema *schema, const char *name) {
    for (size_t i = 0; i < schema->listed_count; i++)
        if (strcmp(schema->listed[i], name) == 0)
            return schema->listed[i];
    return NULL;
}

fl_status fl_schema_keep_listed(fl_schema *schema, const char *name, fl_error *err) {
    if (fl_schema_find_listed(schema, name))
        return FL_OK;
    if (!fl_reserve(&schema->listed, &schema->listed_capacity, schema->listed_count + 1,
                    sizeof *schema->listed))
        return fl_fail_memory(err);
    memcpy(schema->listed[schema->listed_count++], name, strlen(name) + 1);
    return FL_OK;
}

fl_status fl_schema_put(fl_schema *schema, const char *name, fl_value type, bool is_loose,
                        fl_error *err) {
    FL_TRY(fl_check_field_name(name, err));
    fl_field_spec put = {.type = type, .is_loose = is_loose, .source_index = -1};
    put.type.data = fl_is_nested(&type) ? type.data : NULL;
    memcpy(put.name, name, strlen(name) + 1);

    fl_field_spec *spec = fl_schema_find(schema, name);
    if (!spec) {
        if (!fl_reserve(&schema->fields, &schema->capacity, schema->count + 1, sizeof put))
            return fl_fail_memory(err);
        spec = &schema->fields[schema->count++];
    }
    *spec = put;
    char *listed = is_loose ? NULL : fl_schema_find_listed(schema, put.name);
    if (listed)
        memmove(listed, schema->listed[--schema->listed_count], sizeof *schema->listed);
    return FL_OK;
}

fl_status fl_schema_add(fl_schema *schema, const char *name, fl_value type, fl_error *err) {
    if (name && fl_schema_find(schema, name))
        return fl_fail(err, FL_ERR_ARGUMENT, "two fields are named '%s'", name);
    FL_TRY(fl_schema_put(schema, name, type, false, err));
    schema->fields[schema->count - 1].source_index = (int)schema->count - 1;
    return FL_OK;
}

fl_status fl_schema_add_ragged(fl_schema *schema, const char *name, fl_value type, fl_error *err) {
    FL_TRY(fl_schema_add(schema, name, type, err));
    schema->fields[schema->count - 1].is_ragged = true;
    return FL_OK;
}

void fl_schema_remove(fl_schema *schema, const char *name) {
    fl_field_spec *spec = fl_schema_find(schema, name);
    if (!spec)
        return;
    schema->count--;
    memmove(spec, spec + 1, (size_t)(schema->fields + schema->count - spec) * sizeof *spec);
}

fl_status fl_schema_copy(fl_schema *copy, const fl_schema *schema, fl_error *err) {
    fl_field_spec *fields = fl_clone(schema->fields, schema->count, sizeof *fields);
    if (!fields)
        return fl_fail_memory(err);
    *copy = *schema;
    copy->fields = fields;
    copy->capacity = schema->count;
    copy->listed = NULL;
    copy->listed_count = copy->listed_capacity = 0;
    for (size_t i = 0; i < schema->listed_count; i++)
        FL_TRY(fl_schema_keep_listed(copy, schema->listed[i], err));
    return FL_OK;
}

void fl_schema_free(fl_schema *schema) {
    fl_free(schema->fields);
    fl_free(schema->listed);
    *schema = (fl_schema){0};
}

bool fl_spec_is_fixed(const fl_field_spec *spec) {
    bool fixed = spec->type.kind == FL_KIND_ARRAY && !spec->is_loose && !spec->is_ragged &&
                 !spec->is_nullable;
    for (int32_t i = 0; fixed && i < spec->type.ndim; i++)
        fixed = spec->type.shape[i] != FL_FREE_DIM;
    return fixed;
}

void fl_schema_describe(const fl_schema *schema, fl_text *text) {
    for (size_t i = 0; i < schema->count; i++) {
        const fl_field_spec *spec = &schema->fields[i];
        fl_text_add(text, "%s%s: %s%s%s", i ? ", " : "", spec->name,
                    spec->is_ragged ? "ragged " : "",
                    spec->is_loose ? "array" : fl_type_name(&spec->type).text,
                    spec->is_nullable ? " or null" : "");
    }
    if (schema->is_open)
        fl_text_add(text, "%swhatever the function returns", schema->count ? ", and " : "");
}

/* Bytes, or Hugging Face's struct of them, if just one field is like that. */
static const char *find_sole_file(const fl_schema *schema) {
    const char *found = NULL;
    for (size_t i = 0; i < schema->count; i++) {
        const fl_field_spec *spec = &schema->fields[i];
        bool is_file = spec->type.kind == FL_KIND_BYTES || fl_find_member(&spec->type, "bytes");
        if (is_file && found)
            return NULL;
        found = is_file ? spec->name : found;
    }
    return found;
}

/* The fields that decoders read and write by default are missed when a decoder is left out, or
 * when the source has another name for its files. */
static void add_remedy(const fl_schema *schema, const char *name, fl_text *text) {
    const char *file = find_sole_file(schema);
    if (!file)
        return;
    if (strcmp(name, "image") == 0)
        fl_text_add(text, "; start with decode_image(field=\"%s\")%s", file,
                    strcmp(file, "data") == 0 ? ", or for videos, decode_video()" : "");
    else if (strcmp(name, "audio") == 0)
        fl_text_add(text, "; start with decode_audio(field=\"%s\")", file);
    else if (strcmp(name, "data") == 0)
        fl_text_add(text, "; %sgive the decoder field=\"%s\"",
                    strcmp(file, "image") == 0 ? "give manifest into=\"data\", or " : "", file);
}

fl_status fl_schema_fail_missing(const fl_schema *schema, const char *name, fl_error *err) {
    char fields[1024];
    fl_text text = fl_text_over(fields, sizeof fields);
    fl_schema_describe(schema, &text);
    add_remedy(schema, name, &text);
    return fl_fail(err, FL_ERR_ARGUMENT, "there is no field '%s'; the fields are %s", name, fields);
}

fl_status fl_schema_require(const fl_schema *schema, const char *name, fl_error *err) {
    bool may_exist = schema->is_open || fl_schema_find(schema, name);
    return may_exist ? FL_OK : fl_schema_fail_missing(schema, name, err);
}
