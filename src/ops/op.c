#include "ops/op.h"

#include <string.h>

#define MAX_DEPTH 16

static const fl_op_type *const basic_ops[] = {
    &fl_op_decode_image,
    &fl_op_index_image,
    &fl_op_resize,
    &fl_op_random_resized_crop,
    &fl_op_random_shortest_size,
    &fl_op_center_crop,
    &fl_op_random_crop,
    &fl_op_random_horizontal_flip,
    &fl_op_random_vertical_flip,
    &fl_op_to_tensor,
    &fl_op_normalize,
    &fl_op_rename,
    &fl_op_keep,
    &fl_op_to_planes,
    &fl_op_from_planes,
    &fl_op_refuse_wide_gray,
    &fl_op_defer_decoding,
    &fl_op_as_bytes,
    NULL,
};

static const fl_op_type *find_type(const char *name) {
    static const fl_op_type *const *const families[] = {basic_ops, fl_augment_ops, fl_detection_ops,
                                                        fl_text_ops};
    for (size_t i = 0; i < FL_COUNT(families); i++)
        for (const fl_op_type *const *type = families[i]; *type; type++)
            if (strcmp((*type)->name, name) == 0)
                return *type;
    return NULL;
}

fl_op *fl_op_allocate(const fl_op_type *type) {
    fl_op *op = fl_alloc_zeroed(1, sizeof *op);
    void *params = fl_alloc_zeroed(1, type->params_bytes);
    if (!op || !params) {
        fl_free(op);
        fl_free(params);
        return NULL;
    }
    op->type = type;
    op->refs = 1;
    op->name = op->label = type->name;
    op->field = "image";
    op->params = params;
    op->is_random = type->is_random;
    op->geometry = type->geometry;
    return op;
}

void fl_op_release(fl_op *op) {
    if (!op || !fl_unref(&op->refs))
        return;
    if (op->type->close)
        op->type->close(op);
    for (size_t i = 0; i < op->held_count; i++)
        fl_op_release(op->held[i]);
    fl_free(op->held);
    fl_arena_free(&op->arena);
    fl_free(op->params);
    fl_free(op);
}

static fl_status check_arg_names(const fl_op_type *type, const fl_args *args, fl_error *err) {
    for (const fl_arg *arg = args->items; arg < args->items + args->count; arg++) {
        const char *const *known = type->arg_names;
        while (*known && (!arg->name || strcmp(*known, arg->name) != 0))
            known++;
        if (!*known)
            return fl_fail(err, FL_ERR_ARGUMENT, "there is no argument '%s'",
                           arg->name ? arg->name : "");
    }
    return FL_OK;
}

static fl_status write_label(fl_op *op, const fl_args *args, fl_error *err) {
    char label[4096];
    fl_text text = fl_text_over(label, sizeof label);
    fl_text_add(&text, "%s(", op->name);
    for (size_t i = 0; i < op->held_count; i++)
        fl_text_add(&text, "%s%s%s", i ? ", " : "[", op->held[i]->label,
                    i + 1 == op->held_count ? "]" : "");
    for (size_t i = 0; i < args->count; i++) {
        const fl_arg *arg = &args->items[i];
        fl_text_add(&text, "%s%s=%s", i || op->held_count ? ", " : "", arg->name,
                    arg->count > 1 ? "(" : "");
        for (size_t j = 0; j < arg->count; j++) {
            fl_text_add(&text, "%s", j ? ", " : "");
            if (arg->numbers)
                fl_text_add(&text, "%g", arg->numbers[j]);
            else if (arg->texts)
                fl_text_add(&text, "%s", arg->texts[j]);
        }
        fl_text_add(&text, "%s", arg->count > 1 ? ")" : "");
    }
    fl_text_add(&text, ")");
    op->label = fl_arena_copy(&op->arena, label, strlen(label));
    return op->label ? FL_OK : fl_fail_memory(err);
}

static uint64_t hash_call(const char *name, const fl_args *args) {
    uint64_t hash = fl_hash_text(0, name);
    for (const fl_arg *arg = args->items; arg < args->items + args->count; arg++) {
        hash = fl_hash_text(hash, arg->name);
        if (arg->numbers)
            hash = fl_hash_bytes(hash, arg->numbers, arg->count * sizeof *arg->numbers);
        for (size_t i = 0; !arg->numbers && arg->texts && i < arg->count; i++)
            hash = fl_hash_text(hash, arg->texts[i]);
    }
    return hash;
}

/* Puts the field of the view that an operation lies in among its arguments. */
static fl_status aim_at_view(fl_op *op, fl_args *args, fl_error *err) {
    const char *given = op->field;
    if (!op->type->adjust)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a view takes only operations on its own pixels, and so does together()");
    FL_TRY(fl_args_name(args, "field", &given, err));
    if (strcmp(given, op->field) != 0 && strcmp(given, args->field) != 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "it works on the view '%s', so leave out field='%s'",
                       args->field, given);
    fl_arg *items = fl_arena_alloc(&op->arena, args->count + 1, sizeof *items);
    if (!items)
        return fl_fail_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < args->count; i++)
        if (strcmp(args->items[i].name, "field") != 0)
            items[count++] = args->items[i];
    items[count++] = (fl_arg){"field", 1, NULL, &args->field};
    args->items = items;
    args->count = count;
    return FL_OK;
}

static fl_status parse(fl_op *op, fl_args *args, fl_error *err) {
    const fl_op_type *type = op->type;
    FL_TRY(check_arg_names(type, args, err));
    if (args->op_count && !type->holds_ops)
        return fl_fail(err, FL_ERR_ARGUMENT, "it holds no other operations");
    if (args->field && !type->holds_ops)
        FL_TRY(aim_at_view(op, args, err));
    if (type->adjust)
        FL_TRY(fl_args_name(args, "field", &op->field, err));
    if (type->parse)
        FL_TRY(type->parse(op, args, err));
    op->fingerprint = hash_call(op->name, args);
    for (size_t i = 0; i < op->held_count; i++)
        op->fingerprint = fl_hash_add(op->fingerprint, op->held[i]->fingerprint);
    return write_label(op, args, err);
}

static fl_status create(const fl_op_spec *spec, const char *field, int depth, fl_op **out,
                        fl_error *err) {
    *out = NULL;
    const char *name = spec->name ? spec->name : "";
    const fl_op_type *type = find_type(name);
    if (!type)
        return fl_fail(err, FL_ERR_ARGUMENT, "there is no operation '%s'", name);
    if (depth > MAX_DEPTH)
        return fl_fail(err, FL_ERR_ARGUMENT, "operations lie more than %d deep", MAX_DEPTH);
    fl_op *op = fl_op_allocate(type);
    if (!op)
        return fl_fail_memory(err);

    static const fl_arg none[1];
    fl_args args = {.items = spec->arg_count ? spec->args : none,
                    .count = spec->arg_count,
                    .arena = &op->arena,
                    .ops = spec->ops,
                    .op_count = spec->op_count,
                    .field = field,
                    .depth = depth};
    fl_status status = parse(op, &args, err);
    if (status == FL_OK) {
        *out = op;
    } else {
        fl_error_prefix(err, "%s: ", name);
        fl_op_release(op);
    }
    return status;
}

fl_status fl_op_create(const char *name, const fl_arg *args, size_t count, fl_op **out,
                       fl_error *err) {
    *out = NULL;
    const fl_op_type *type = find_type(name);
    if (type && type->holds_ops)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "%s holds other operations; add it with fl_dataset_map_nested()", name);
    return create(&(fl_op_spec){name, args, count, NULL, 0}, NULL, 0, out, err);
}

fl_status fl_op_create_nested(const fl_op_spec *spec, fl_op **out, fl_error *err) {
    return create(spec, NULL, 0, out, err);
}

fl_status fl_op_hold(fl_op *op, const fl_args *args, const fl_op_spec *spec, const char *field,
                     fl_error *err) {
    if (!fl_reserve(&op->held, &op->held_capacity, op->held_count + 1, sizeof(fl_op *)))
        return fl_fail_memory(err);
    FL_TRY(create(spec, field, args->depth + 1, &op->held[op->held_count], err));
    op->geometry = FL_MAX(op->geometry, op->held[op->held_count]->geometry);
    op->held_count++;
    return FL_OK;
}

static fl_status check_image_op(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(schema, op->field);
    if (!spec && !schema->is_open)
        return fl_schema_fail_missing(schema, op->field, err);
    static const int64_t unknown[] = {FL_FREE_DIM, FL_FREE_DIM, FL_FREE_DIM};
    fl_value type = spec ? spec->type : fl_array_value(FL_UINT8, 3, unknown, NULL);
    bool is_loose = (!spec || spec->is_loose) && !op->type->ends_view;
    bool is_formatted = type.kind == FL_KIND_ARRAY && type.ndim == 3 && type.dtype >= FL_FLOAT16 &&
                        type.dtype <= FL_FLOAT32;
    if (!op->follows_format || !is_formatted)
        FL_TRY(fl_check_image_type(&type, op->field, err));
    if (op->type->reshape)
        FL_TRY(op->type->reshape(op, &type, err));
    type = fl_array_value(type.dtype, type.ndim, type.shape, NULL);
    return fl_schema_put(schema, op->field, type, is_loose, err);
}

fl_status fl_op_check(const fl_op *op, fl_schema *schema, fl_error *err) {
    fl_status status =
        op->type->check ? op->type->check(op, schema, err) : check_image_op(op, schema, err);
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", op->name);
    return status;
}

const char *fl_op_follow(const fl_op *op, const char *field) {
    if (op->type->follow)
        return op->type->follow(op, field);
    return op->type->adjust && strcmp(field, op->field) != 0 ? field : NULL;
}
