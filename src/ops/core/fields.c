/* Operations that rename or drop whole fields. */
#include "ops/op.h"

#include <string.h>

typedef struct field_params {
    fl_names names;
    fl_names new_names;
} field_params;

static const char *follow_role(const void *op, const char *field) {
    return fl_op_follow(op, field);
}

/* Gives each field the name that `follow` returns, or drops it. */
static fl_status check_moves(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_names *names = &((const field_params *)op->params)->names;
    for (size_t i = 0; i < names->count; i++)
        FL_TRY(fl_schema_require(schema, names->at[i], err));
    fl_roles_rename(&schema->roles, follow_role, op);
    size_t listed_count = schema->listed_count;
    schema->listed_count = 0;
    for (size_t i = 0; i < listed_count; i++) {
        const char *name = op->type->follow(op, schema->listed[i]);
        if (name)
            memmove(schema->listed[schema->listed_count++], name, strlen(name) + 1);
    }
    size_t count = schema->count;
    schema->count = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = op->type->follow(op, schema->fields[i].name);
        if (!name)
            continue;
        if (fl_schema_find(schema, name))
            return fl_fail(err, FL_ERR_ARGUMENT, "two fields would be named '%s'", name);
        memmove(schema->fields[i].name, name, strlen(name) + 1);
        schema->fields[schema->count++] = schema->fields[i];
    }
    return FL_OK;
}

static fl_status apply_moves(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                             fl_error *err) {
    (void)call;
    const fl_names *names = &((const field_params *)op->params)->names;
    for (size_t i = 0; i < names->count; i++)
        if (!fl_sample_find(sample, names->at[i]))
            return fl_sample_fail_missing(sample, names->at[i], err);
    size_t count = sample->count;
    sample->count = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = op->type->follow(op, sample->fields[i].name);
        if (!name)
            continue;
        if (fl_sample_find(sample, name))
            return fl_fail(err, FL_ERR_ARGUMENT, "two fields would be named '%s'", name);
        sample->fields[i].name = name;
        sample->fields[sample->count++] = sample->fields[i];
    }
    return FL_OK;
}

static fl_status move_batch_fields(const fl_op *op, fl_batch_call *call, fl_error *err) {
    fl_batch *batch = call->batch;
    const fl_names *names = &((const field_params *)op->params)->names;
    for (size_t i = 0; i < names->count; i++)
        if (!fl_batch_find(batch, names->at[i]))
            return fl_fail(err, FL_ERR_ARGUMENT, "the batch has no field '%s'", names->at[i]);
    for (size_t i = batch->count; i-- > 0;)
        if (!op->type->follow(op, batch->fields[i].name))
            fl_batch_remove(batch, batch->fields[i].name);
    for (fl_batch_field *field = batch->fields; field < batch->fields + batch->count; field++) {
        const char *name = op->type->follow(op, field->name);
        memmove(field->name, name, strlen(name) + 1);
        if (fl_batch_find(batch, field->name) != field)
            return fl_fail(err, FL_ERR_ARGUMENT, "two fields would be named '%s'", field->name);
    }
    return FL_OK;
}

static fl_status parse_rename(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    field_params *params = op->params;
    if (params->names.count != params->new_names.count)
        return fl_fail(err, FL_ERR_ARGUMENT, "each old name needs one new name");
    return FL_OK;
}

static const char *follow_rename(const fl_op *op, const char *field) {
    const field_params *params = op->params;
    ptrdiff_t index = fl_names_find(&params->names, field);
    return index < 0 ? field : params->new_names.at[index];
}

static const fl_op_type fl_op_rename = {
    .name = "rename",
    .parameters = FL_PARAMS({"old", fl_param_fields, FL_AT(field_params, names)},
                            {"new", fl_param_fields, FL_AT(field_params, new_names)}),
    .params_bytes = sizeof(field_params),
    .only_moves_fields = true,
    .parse = parse_rename,
    .check = check_moves,
    .apply = apply_moves,
    .apply_batch = move_batch_fields,
    .follow = follow_rename,
};
FL_REGISTER_OP(fl_op_rename);

static const char *follow_keep(const fl_op *op, const char *field) {
    return fl_names_find(&((const field_params *)op->params)->names, field) < 0 ? NULL : field;
}

static const fl_op_type fl_op_keep = {
    .name = "keep",
    .parameters =
        FL_PARAMS({"fields", fl_param_fields, FL_AT(field_params, names), .is_required = true}),
    .params_bytes = sizeof(field_params),
    .only_moves_fields = true,
    .check = check_moves,
    .apply = apply_moves,
    .apply_batch = move_batch_fields,
    .follow = follow_keep,
};
FL_REGISTER_OP(fl_op_keep);
