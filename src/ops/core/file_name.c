/* The name of a sample's file, as a field. */
#include "io/providers/uri.h"
#include "ops/op.h"
#include "sources/files/images.h"
#include "sources/files/template.h"

#include <string.h>

typedef enum name_part {
    PART_FULL,
    PART_PATH,
    PART_NAME,
    PART_STEM
} name_part;

typedef struct name_params {
    const char *into;
    int part;
} name_params;

static fl_status check(const fl_op *op, fl_schema *schema, fl_error *err) {
    const name_params *params = op->params;
    if (fl_schema_find(schema, params->into))
        return fl_fail(
            err, FL_ERR_ARGUMENT,
            "there is a field '%s' already; choose another name with into=", params->into);
    return fl_schema_put(schema, params->into, fl_bytes_value(FL_KIND_TEXT, NULL, 0), false, err);
}

static fl_status apply(const fl_op *op, fl_sample *sample, const fl_op_call *call, fl_error *err) {
    (void)call;
    const name_params *params = op->params;
    const char *name;
    FL_TRY(fl_sample_file(sample, &name, err));
    char part[FL_FILLED_PATH_BYTES];
    if (params->part == PART_FULL && strcmp(name, sample->key) != 0) {
        /* The key hides a URL's query, which may be all that tells two files apart. */
        const char *shown = fl_shown_uri(name, sample->arena);
        if (!shown)
            return fl_fail_memory(err);
        name = strcmp(shown, sample->key) == 0 ? name : sample->key;
    } else if (params->part >= PART_NAME) {
        fl_template form =
            fl_template_of_part(params->part == PART_NAME ? FL_PATH_NAME : FL_PATH_STEM);
        FL_TRY(fl_template_fill(&form, (const fl_slice[]){fl_slice_of(name)}, part, err));
        if (!(name = fl_arena_copy(sample->arena, part, strlen(part))))
            return fl_fail_memory(err);
    }
    return fl_sample_put_path(sample, params->into, name, err);
}

static const char *follow(const fl_op *op, const char *field) {
    return strcmp(field, ((const name_params *)op->params)->into) == 0 ? NULL : field;
}

static const fl_op_type file_name = {
    .name = "file_name",
    .parameters = FL_PARAMS({"into", fl_param_field, FL_AT(name_params, into)},
                            {"part", fl_param_choice, FL_AT(name_params, part),
                             FL_CHOICES("full", "path", "name", "stem")}),
    FL_DEFAULTS(name_params, .into = "name"),
    .needs_no_bytes = true,
    .check = check,
    .apply = apply,
    .follow = follow,
};
FL_REGISTER_OP(file_name);
