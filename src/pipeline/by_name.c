/* Datasets from the sources, operations and methods of the registry. */
#include "pipeline/dataset.h"

#include <string.h>

static fl_status read_params(const fl_arguments *given, fl_param_group group, fl_arena *arena,
                             void **out, fl_error *err) {
    fl_status status = fl_arguments_read(given, &group, arena, NULL, out, err);
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", given->name);
    return status;
}

fl_status fl_dataset_open(const fl_arguments *source, fl_progress_fn progress, void *user,
                          fl_dataset **out, fl_error *err) {
    *out = NULL;
    const fl_source_type *type = fl_registry_find(FL_REGISTRY_SOURCE, source->name);
    if (!type)
        return fl_fail(err, FL_ERR_ARGUMENT, "there is no source '%s'",
                       source->name ? source->name : "");
    fl_arena arena = {0};
    fl_table *table = NULL;
    fl_opening opening = {type, source, {progress, user, 0}, &arena};
    void *params = NULL;
    fl_status status = read_params(source, FL_PARAM_GROUP_OF(type), &arena, &params, err);
    if (status == FL_OK && type->progress_offset)
        memcpy((char *)params + type->progress_offset, &opening.progress,
               offsetof(fl_progress, due_ns));
    if (status == FL_OK)
        status = type->open(params, &opening, &table, err);
    fl_arena_free(&arena);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_dataset_call_method(const fl_dataset *const *inputs, size_t count,
                                 const fl_arguments *method, fl_progress *progress,
                                 fl_dataset **out, fl_error *err) {
    *out = NULL;
    const fl_method_type *type = fl_registry_find(FL_REGISTRY_METHOD, method->name);
    if (!type || (count != 1 && !type->takes_several))
        return fl_fail(err, FL_ERR_ARGUMENT, "there is no method '%s' of %zu datasets",
                       method->name, count);
    fl_arena arena = {0};
    void *params = NULL;
    fl_status status = read_params(method, FL_PARAM_GROUP_OF(type), &arena, &params, err);
    fl_method_call call = {count ? inputs[0] : NULL, inputs, count, progress};
    if (status == FL_OK)
        status = type->make(params, &call, out, err);
    fl_arena_free(&arena);
    return status;
}

/* A sequence never enters a plan: the operations that it holds do. */
static fl_status add_op(const fl_dataset *data, fl_op *op, fl_dataset **out, fl_error *err) {
    if (!op->type->is_sequence) {
        fl_ref(&op->refs);
        return fl_dataset_adopt_op(data, FL_OK, op, out, err);
    }
    fl_status status = FL_OK;
    *out = fl_dataset_retain(data);
    for (size_t i = 0; status == FL_OK && i < op->held_count; i++) {
        fl_dataset *before = *out;
        status = add_op(before, op->held[i], out, err);
        fl_dataset_release(before);
    }
    return status;
}

fl_status fl_dataset_map_typed(const fl_dataset *data, const fl_arguments *op, fl_dataset **out,
                               fl_error *err) {
    fl_op *made;
    *out = NULL;
    FL_TRY(fl_op_create(op, &made, err));
    fl_status status = add_op(data, made, out, err);
    fl_op_release(made);
    return status;
}

/* Gives the untyped arguments of fl_dataset_map() their types. */
static fl_status convert_spec(const fl_op_spec *spec, int depth, fl_arena *arena, fl_arguments *out,
                              fl_error *err) {
    fl_argument *items = fl_arena_alloc(arena, spec->arg_count + 1, sizeof *items);
    fl_arguments *held = fl_arena_alloc(arena, spec->op_count, sizeof *held);
    if (!items || !held)
        return fl_fail_memory(err);
    *out = (fl_arguments){spec->name, items, spec->arg_count};
    for (size_t i = 0; i < spec->arg_count; i++) {
        const fl_arg *arg = &spec->args[i];
        items[i] = arg->numbers
                       ? (fl_argument){arg->name, FL_ARGUMENT_NUMBERS, arg->count, arg->numbers}
                       : (fl_argument){arg->name, FL_ARGUMENT_TEXTS, arg->count, arg->texts};
    }
    /* fl_op_create() refuses a tree before it reaches this depth. A spec may even hold itself. */
    size_t count = depth > FL_MAX_OP_DEPTH ? 0 : spec->op_count;
    if (count)
        items[out->count++] = (fl_argument){"ops", FL_ARGUMENT_GROUPS, count, held};
    for (size_t i = 0; i < count; i++)
        FL_TRY(convert_spec(&spec->ops[i], depth + 1, arena, &held[i], err));
    return FL_OK;
}

fl_status fl_dataset_map_nested(const fl_dataset *data, const fl_op_spec *op, fl_dataset **out,
                                fl_error *err) {
    *out = NULL;
    fl_arena arena = {0};
    fl_arguments typed;
    fl_status status = convert_spec(op, 0, &arena, &typed, err);
    if (status == FL_OK)
        status = fl_dataset_map_typed(data, &typed, out, err);
    fl_arena_free(&arena);
    return status;
}

fl_status fl_dataset_map(const fl_dataset *data, const char *op, const fl_arg *args, size_t count,
                         fl_dataset **out, fl_error *err) {
    *out = NULL;
    const fl_op_type *type = fl_registry_find(FL_REGISTRY_OP, op);
    if (type && type->holds_ops)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s holds other operations; add it with fl_dataset_map_nested()", op);
    return fl_dataset_map_nested(data, &(fl_op_spec){op, args, count, NULL, 0}, out, err);
}
