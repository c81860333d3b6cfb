#include "support/fuzzed_rows.h"

#include "pipeline/dataset.h"
#include "sources/json.h"
#include "sources/unicode.h"
#include "support/cache_sandbox.h"
#include "support/tables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ROWS = 64,
    INPUTS_PER_FILE = 32
};

static void require(bool holds, const char *complaint) {
    if (!holds) {
        fprintf(stderr, "%s\n", complaint);
        abort();
    }
}

const char *fuzzed_file(const char *name, fl_bytes content) {
    static bool has_sandbox;
    /* Inputs of one size can come within one tick of the clock, so no index may be kept. */
    require(has_sandbox || (sandbox_enter(NULL) == 0 && atexit(sandbox_wipe) == 0 &&
                            setenv("FEEDLINE_CACHE_LIMIT", "0", 1) == 0),
            "there is no sandbox");
    has_sandbox = true;
    return data_write(name, content.data, content.size);
}

static void check_field(const fl_schema *schema, const fl_field *field, fl_arena *arena) {
    const fl_value *value = &field->value;
    fl_slice text = {value->data, value->size_bytes};
    require(fl_value_check(value, field->name, NULL) == FL_OK, "a value disagrees with its size");
    require(value->kind != FL_KIND_TEXT || fl_is_utf8(text), "a text is not UTF-8");
    require(value->kind != FL_KIND_JSON || fl_json_check(text, arena, NULL) == FL_OK,
            "a JSON value is invalid");
    const fl_field_spec *spec = fl_schema_find(schema, field->name);
    require(spec || schema->is_irregular, "a field is not in the schema");
    if (!spec)
        return;
    fl_value type = spec->type;
    for (int32_t i = 0; i < type.ndim; i++)
        if (type.shape[i] == FL_FREE_DIM)
            type.shape[i] = value->shape[i];
    require(fl_value_same_type(value, &type), "a field has another type than in the schema");
}

static void check_fields(const fl_schema *schema, const fl_sample *sample) {
    require(schema->is_irregular || sample->count == schema->count, "a field is missing");
    for (size_t i = 0; i < sample->count; i++)
        check_field(schema, &sample->fields[i], sample->arena);
}

void check_fuzzed_sample(fl_status status, fl_sample *sample, const fl_record_fields *fields) {
    fl_schema schema = {0};
    require(fl_record_fields_describe(fields, &schema, NULL) == FL_OK, "the fields have no schema");
    require(status != FL_ERR_ARGUMENT && status != FL_ERR_MISMATCH, "on_error would not apply");
    if (status == FL_OK)
        check_fields(&schema, sample);
    fl_schema_free(&schema);
    fl_sample_release(sample);
}

bool is_fuzzed_as_file(fl_bytes input) {
    return fl_hash_bytes(0, input.data, input.size) % INPUTS_PER_FILE == 0;
}

void check_fuzzed_rows(fl_status status, fl_dataset *data, const fl_error *err, const char *name) {
    if (status != FL_OK) {
        require(!data && strstr(err->message, name), err->message);
        return;
    }
    for (int64_t row = 0; row < FL_MIN(data->rows, MOST_ROWS); row++) {
        fl_sample *sample;
        fl_error error;
        status = fl_dataset_get(data, row, &sample, &error);
        if (status != FL_OK) {
            require(strstr(error.message, name) && status != FL_ERR_ARGUMENT, error.message);
            continue;
        }
        check_fields(&data->schema, sample);
        fl_sample_release(sample);
    }
    fl_dataset_release(data);
}
