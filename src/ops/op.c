#include "ops/op.h"

#include "base/handle.h"
#include "data/clip_type.h"

#include <string.h>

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
    op->follows_format = type->follows_format;
    return op;
}

fl_op *fl_op_allocate_named(const fl_op_type *type, const char *name, void (*release)(void *user),
                            void *user) {
    fl_op *op = fl_op_allocate(type);
    if (op && (op->name = op->label = fl_arena_copy(&op->arena, name, strlen(name)))) {
        op->user = user;
        op->release = release;
        return op;
    }
    fl_op_release(op);
    if (release)
        release(user);
    return NULL;
}

void fl_op_release(fl_op *op) {
    if (!op || !fl_unref(&op->refs))
        return;
    if (op->type->close)
        op->type->close(op);
    if (op->release)
        op->release(op->user);
    for (size_t i = 0; i < op->held_count; i++)
        fl_op_release(op->held[i]);
    fl_free(op->held);
    fl_arena_free(&op->arena);
    fl_free(op->params);
    fl_free(op);
}

fl_status fl_param_op_field(const fl_param_input *in, fl_error *err) {
    fl_param_input own = *in;
    own.member = (void *)&((fl_op *)in->owner)->field;
    return fl_param_field(&own, err);
}

static fl_status write_label(fl_op *op, const fl_arguments *args, fl_error *err) {
    char label[4096];
    fl_text text = fl_text_over(label, sizeof label);
    fl_text_add(&text, "%s(", op->name);
    for (size_t i = 0; i < op->held_count; i++)
        fl_text_add(&text, "%s%s%s", i ? ", " : "[", op->held[i]->label,
                    i + 1 == op->held_count ? "]" : "");
    for (size_t i = 0; i < args->count; i++) {
        const fl_argument *arg = &args->items[i];
        fl_text_add(&text, "%s%s=%s", i || op->held_count ? ", " : "", arg->name,
                    arg->count > 1 ? "(" : "");
        /* A long list of texts, such as a folder's files, would leave no room for the rest. */
        size_t shown = arg->type == FL_ARGUMENT_TEXTS && arg->count > 32 ? 2 : arg->count;
        for (size_t j = 0; j < shown; j++) {
            fl_text_add(&text, "%s", j ? ", " : "");
            if (fl_argument_is_numeric(arg))
                fl_text_add(&text, "%g", fl_argument_number(arg, j));
            else if (arg->type == FL_ARGUMENT_TEXTS)
                fl_text_add(&text, "%s", ((const char *const *)arg->values)[j]);
            else if (arg->type == FL_ARGUMENT_ARRAY)
                fl_value_describe(arg->values, &text);
        }
        if (shown < arg->count)
            fl_text_add(&text, " and %zu more", arg->count - shown);
        fl_text_add(&text, "%s", arg->count > 1 ? ")" : "");
    }
    fl_text_add(&text, ")");
    fl_drop_handles(label);
    op->label = fl_arena_copy(&op->arena, label, strlen(label));
    return op->label ? FL_OK : fl_fail_memory(err);
}

/* An operation that lies in a view works on that view's field. */
static fl_status use_view_field(fl_op *op, const char *field, fl_error *err) {
    if (!op->type->adjust)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "a view takes only operations on its own pixels, and so does together()");
    if (strcmp(op->field, "image") != 0 && strcmp(op->field, field) != 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "it works on the view '%s', so leave out field='%s'",
                       field, op->field);
    op->field = fl_arena_copy(&op->arena, field, strlen(field));
    return op->field ? FL_OK : fl_fail_memory(err);
}

static void remove_argument(fl_argument *items, size_t *count, const fl_argument *item) {
    size_t index = (size_t)(item - items);
    memmove(items + index, item + 1, (--*count - index) * sizeof *items);
}

static fl_status parse(fl_op *op, const fl_arguments *spec, const char *field, int depth,
                       fl_error *err) {
    const fl_op_type *type = op->type;
    fl_argument *items = fl_arena_alloc(&op->arena, spec->count + 1, sizeof *items);
    if (!items)
        return fl_fail_memory(err);
    for (size_t i = 0; i < spec->count; i++)
        items[i] = spec->items[i];
    fl_arguments own = {type->name, items, spec->count};
    fl_args args = {.given = &own, .field = field, .depth = depth};
    const fl_argument *held = fl_argument_find(&own, "ops");
    if (held && (held->type == FL_ARGUMENT_GROUPS || !held->count)) {
        args.ops = held->values;
        args.op_count = held->count;
        remove_argument(items, &own.count, held);
    }
    FL_TRY(fl_arguments_read(&own, &FL_PARAM_GROUP_OF(type), &op->arena, op, &op->params, err));
    if (args.op_count && !type->holds_ops)
        return fl_fail(err, FL_ERR_ARGUMENT, "it holds no other operations");
    if (field && !type->holds_ops) {
        FL_TRY(use_view_field(op, field, err));
        if (fl_argument_find(&own, "field"))
            remove_argument(items, &own.count, fl_argument_find(&own, "field"));
        items[own.count++] = (fl_argument){"field", FL_ARGUMENT_TEXTS, 1, &op->field};
    }
    if (type->parse)
        FL_TRY(type->parse(op, &args, err));
    FL_TRY(fl_arguments_hash(&own, &op->fingerprint, err));
    for (size_t i = 0; i < op->held_count; i++)
        op->fingerprint = fl_hash_add(op->fingerprint, op->held[i]->fingerprint);
    if (op->is_opaque)
        op->fingerprint = 0;
    return write_label(op, &own, err);
}

static fl_status create(const fl_arguments *spec, const char *field, int depth, fl_op **out,
                        fl_error *err) {
    *out = NULL;
    const char *name = spec->name ? spec->name : "";
    const fl_op_type *type = fl_registry_find(FL_REGISTRY_OP, name);
    if (!type)
        return fl_fail(err, FL_ERR_ARGUMENT, "there is no operation '%s'", name);
    if (depth > FL_MAX_OP_DEPTH)
        return fl_fail(err, FL_ERR_ARGUMENT, "operations lie more than %d deep", FL_MAX_OP_DEPTH);
    fl_op *op = fl_op_allocate(type);
    if (!op)
        return fl_fail_memory(err);
    fl_status status = parse(op, spec, field, depth, err);
    if (status == FL_OK) {
        *out = op;
    } else {
        fl_error_prefix(err, "%s: ", name);
        fl_op_release(op);
    }
    return status;
}

fl_status fl_op_create(const fl_arguments *spec, fl_op **out, fl_error *err) {
    return create(spec, NULL, 0, out, err);
}

fl_status fl_op_hold(fl_op *op, const fl_args *args, const fl_arguments *spec, const char *field,
                     fl_error *err) {
    if (!fl_reserve(&op->held, &op->held_capacity, op->held_count + 1, sizeof(fl_op *)))
        return fl_fail_memory(err);
    FL_TRY(create(spec, field, args->depth + 1, &op->held[op->held_count], err));
    op->geometry = FL_MAX(op->geometry, op->held[op->held_count]->geometry);
    op->held_count++;
    return FL_OK;
}

fl_status fl_refuse_annotated(const fl_schema *schema, const char *field, fl_error *err) {
    if (!schema->roles.count || strcmp(schema->roles.image, field) != 0)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "'%s' describes the image '%s', and would no longer match it; leave out the "
                   "boxes and masks with keep()",
                   schema->roles.fields[0].name, field);
}

fl_status fl_reshape_to_size(const fl_op *op, fl_value *type, fl_error *err) {
    (void)err;
    const fl_size *size = op->params;
    type->shape[0] = size->height;
    type->shape[1] = size->width;
    return FL_OK;
}

fl_status fl_reshape_to_free(const fl_op *op, fl_value *type, fl_error *err) {
    (void)op, (void)err;
    type->shape[0] = type->shape[1] = FL_FREE_DIM;
    return FL_OK;
}

const char *fl_follow_unchanged(const fl_op *op, const char *field) {
    (void)op;
    return field;
}

static bool is_scaled(const fl_op *op) {
    return op->scale > 1 && op->type->effect == FL_EFFECT_REFRAMES;
}

fl_status fl_op_reshape(const fl_op *op, fl_value *type, fl_error *err) {
    if (!op->type->reshape)
        return FL_OK;
    for (int i = 0; is_scaled(op) && i < 2; i++) /* sides that do not divide fail as samples */
        type->shape[i] = type->shape[i] % op->scale ? FL_FREE_DIM : type->shape[i] / op->scale;
    FL_TRY(op->type->reshape(op, type, err));
    for (int i = 0; is_scaled(op) && i < 2; i++)
        type->shape[i] *= type->shape[i] == FL_FREE_DIM ? 1 : op->scale;
    return FL_OK;
}

fl_status fl_op_adjust(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    if (!is_scaled(op))
        return op->type->adjust(op, view, rng, err);
    fl_view stand_in = {
        .arena = view->arena,
        .env = view->env,
        .image.channels = view->image.channels,
        .window = {0, 0, view->window.width / op->scale, view->window.height / op->scale},
        .scaled = view,
        .scale = op->scale};
    return op->type->adjust(op, &stand_in, rng, err);
}

fl_status fl_check_image_op(const fl_op *op, fl_schema *schema, fl_error *err) {
    const fl_field_spec *spec = fl_schema_find(schema, op->field);
    FL_TRY(fl_schema_require(schema, op->field, err));
    static const int64_t unknown[] = {FL_FREE_DIM, FL_FREE_DIM, FL_FREE_DIM};
    fl_value type = spec ? spec->type : fl_array_value(FL_UINT8, 3, unknown, NULL);
    bool may_be_clip = schema->has_clips || strcmp(op->field, "video") == 0;
    bool is_loose = (!spec || spec->is_loose) && (!op->type->ends_view || may_be_clip);
    bool is_formatted = type.kind == FL_KIND_ARRAY && type.ndim == 3 && type.dtype >= FL_FLOAT16 &&
                        type.dtype <= FL_FLOAT32;
    if (!op->follows_format || !is_formatted)
        FL_TRY(fl_check_image_type(&type, op->field, err));
    FL_TRY(fl_op_reshape(op, &type, err));
    type = fl_array_value(type.dtype, type.ndim, type.shape, NULL);
    return fl_schema_put(schema, op->field, type, is_loose, err);
}

static fl_status check_type(const fl_op *op, fl_schema *schema, fl_error *err) {
    return op->type->check    ? op->type->check(op, schema, err)
           : op->type->adjust ? fl_check_image_op(op, schema, err)
                              : FL_OK;
}

fl_status fl_op_check_takes_clip(const fl_op *op, const fl_roles *roles, const fl_value *clip,
                                 fl_error *err) {
    if (op->type->count_partners || op->type->needs_boxes)
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes one image, and '%s' is a clip", op->field);
    if (op->type->reads_placement && clip->ndim > FL_CLIP_DIMS)
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' has several clips, each with a crop of its own",
                       op->field);
    if (roles->count && strcmp(roles->image, op->field) == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is a clip, and '%s' cannot follow its frames",
                       op->field, roles->fields[0].name);
    return FL_OK;
}

/* The operation is checked against one frame. */
static fl_status check_clip(const fl_op *op, fl_schema *schema, fl_field_spec *spec,
                            fl_error *err) {
    fl_value clip = spec->type;
    FL_TRY(fl_op_check_takes_clip(op, &schema->roles, &clip, err));
    spec->type = fl_frame_type(&clip);
    FL_TRY(check_type(op, schema, err));
    spec = fl_schema_find(schema, op->field);
    spec->type = fl_clip_type(&clip, &spec->type);
    return FL_OK;
}

fl_status fl_op_check(const fl_op *op, fl_schema *schema, fl_error *err) {
    fl_field_spec *spec = op->type->adjust ? fl_schema_find(schema, op->field) : NULL;
    fl_status status = spec && !spec->is_loose && fl_is_clip(&spec->type)
                           ? check_clip(op, schema, spec, err)
                           : check_type(op, schema, err);
    if (status != FL_OK)
        fl_error_prefix(err, "%s: ", op->name);
    return status;
}

const char *fl_op_follow(const fl_op *op, const char *field) {
    if (op->type->follow)
        return op->type->follow(op, field);
    return op->type->adjust && strcmp(field, op->field) != 0 ? field : NULL;
}

fl_effect fl_op_effect(const fl_op *op, const char *field) {
    if (op->type->is_sequence) {
        for (size_t i = 0; i < op->held_count; i++)
            if (fl_op_effect(op->held[i], field) != FL_EFFECT_NONE)
                return FL_EFFECT_ANY;
        return FL_EFFECT_NONE;
    }
    bool is_own = strcmp(field, op->field) == 0;
    if (is_own && op->type->effect)
        return op->type->effect;
    if (op->type->adjust)
        return is_own ? FL_EFFECT_ANY : FL_EFFECT_NONE;
    const char *after = fl_op_follow(op, field);
    if (!after || strcmp(after, field) != 0)
        return FL_EFFECT_ANY;
    return op->type->checks_size ? FL_EFFECT_CHECKS_SIZE : FL_EFFECT_NONE;
}
