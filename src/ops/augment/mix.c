/* MixUp and CutMix, in place in the batch. Each real sample is mixed with the real one before it,
 * and the first with the last. Fillers and replacements take no part. */
#include "kernels/color.h"
#include "kernels/halves.h"
#include "ops/augment/draws.h"
#include "ops/op.h"
#include "ops/role_guess.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* All samples are taken through in pieces of this size, so that each byte leaves memory once. */
#define PIECE_BYTES ((size_t)32 << 10)

enum {
    LAYOUT_CHW,
    LAYOUT_HWC,
    LAYOUT_UNKNOWN
};

typedef struct mix_params {
    double alpha;
    int32_t class_count; /* 0 if it was not given */
    const char *labels;
    int layout;
} mix_params;

#define MIX_PARAMS                                                                                 \
    FL_OP_FIELD, {"alpha", fl_param_number, FL_AT(mix_params, alpha), 1e-9, 1e9},                  \
        {"num_classes", fl_param_integer, FL_AT(mix_params, class_count), 1, 1 << 24}, {           \
        "labels", fl_param_field, FL_AT(mix_params, labels)                                        \
    }

static const fl_op_type fl_op_mixup;

static fl_status parse_mix(fl_op *op, const fl_args *args, fl_error *err) {
    (void)args;
    mix_params *params = op->params;
    if (strcmp(op->field, params->labels) == 0)
        return fl_fail(err, FL_ERR_ARGUMENT, "field and labels are both '%s'", op->field);
    return FL_OK;
}

/* ---- Types, which are those of one sample ---- */

static bool is_float(fl_dtype dtype) {
    return dtype == FL_FLOAT16 || dtype == FL_BFLOAT16 || dtype == FL_FLOAT32 ||
           dtype == FL_FLOAT64;
}

/* The length of the mixed labels, which may be free. */
static fl_status count_classes(const mix_params *params, const fl_value *type, int64_t *out,
                               fl_error *err) {
    const char *remedy = NULL;
    int64_t given = params->class_count;
    if (type->kind != FL_KIND_ARRAY || type->ndim > 1 || (type->ndim == 0 && is_float(type->dtype)))
        remedy = "a label is a whole number, or one share for each class";
    else if (type->ndim == 0 && !given)
        remedy = "pass num_classes";
    else if (type->ndim == 1 && given && type->shape[0] != given && type->shape[0] != FL_FREE_DIM)
        remedy = "its length must be num_classes";
    if (remedy)
        return fl_fail(err, FL_ERR_ARGUMENT, "'%s' is %s; %s", params->labels,
                       fl_type_name(type).text, remedy);
    *out = given ? given : type->shape[0];
    return FL_OK;
}

static fl_status check_blendable(const fl_op *op, const fl_value *type, fl_error *err) {
    if (type->kind == FL_KIND_ARRAY && is_float(type->dtype) && type->dtype != FL_FLOAT64)
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "it takes float32, float16 or bfloat16, but '%s' is %s; put normalize() or "
                   "to_tensor() before batch()",
                   op->field, fl_type_name(type).text);
}

/* Without layout=, the channels are whichever end is FL_MAX_CHANNELS long at most. */
static fl_status find_layout(const fl_op *op, const fl_value *type, int *out, fl_error *err) {
    if (type->kind != FL_KIND_ARRAY || type->ndim < 2 || type->ndim > 3)
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes images, but '%s' is %s", op->field,
                       fl_type_name(type).text);
    *out = type->ndim == 2 ? LAYOUT_HWC : ((const mix_params *)op->params)->layout;
    if (*out != LAYOUT_UNKNOWN || type->shape[0] == FL_FREE_DIM || type->shape[2] == FL_FREE_DIM)
        return FL_OK;
    *out = type->shape[0] <= FL_MAX_CHANNELS ? LAYOUT_CHW : LAYOUT_HWC;
    if ((type->shape[0] <= FL_MAX_CHANNELS) != (type->shape[2] <= FL_MAX_CHANNELS))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "'%s' is %s, whose channels may be first or last; pass layout='chw' or 'hwc'",
                   op->field, fl_type_name(type).text);
}

static fl_status check_mix(const fl_op *op, fl_schema *schema, fl_error *err) {
    const mix_params *params = op->params;
    const fl_field_spec *images = fl_schema_find(schema, op->field);
    const fl_field_spec *labels = fl_schema_find(schema, params->labels);
    if ((!images || !labels) && !schema->is_open)
        return fl_schema_fail_missing(schema, images ? params->labels : op->field, err);
    FL_TRY(fl_refuse_annotated(schema, op->field, err));
    if (images && !images->is_loose)
        FL_TRY(op->type == &fl_op_mixup ? check_blendable(op, &images->type, err)
                                        : find_layout(op, &images->type, &(int){0}, err));
    int64_t length = params->class_count ? params->class_count : FL_FREE_DIM;
    if (labels && !labels->is_loose)
        FL_TRY(count_classes(params, &labels->type, &length, err));
    return fl_schema_put(schema, params->labels, fl_array_value(FL_FLOAT32, 1, &length, NULL),
                         false, err);
}

/* ---- Mixing ---- */

/* A stacked field. */
typedef struct rows {
    fl_value type; /* of one */
    uint8_t *data;
} rows;

static fl_status open_rows(fl_batch_call *call, const char *name, rows *out, fl_error *err) {
    FL_TRY(call->stack(call, name, err));
    const fl_batch_field *field = fl_batch_find(call->batch, name);
    *out = (rows){fl_array_row(&field->array, 0), field->buffer->data};
    return FL_OK;
}

/* Runs of bytes at the same place in each sample. */
typedef struct region {
    size_t offset, run_bytes, runs, stride_bytes;
} region;

/* Mixes the piece of each real sample into that of the next. It goes from the last down, so that
 * each is read before it is changed. With no share of their own, they are copies. */
static void mix_piece(const fl_batch_call *call, const rows *field, region piece,
                      double own_share) {
    _Alignas(FL_CACHE_LINE) uint8_t last[PIECE_BYTES];
    const fl_color_kernels *kernels = fl_color_kernels_for(fl_isa_active());
    fl_dtype dtype = field->type.dtype;
    size_t items = piece.run_bytes / fl_dtype_bytes(dtype);
    uint8_t *later = NULL;
    for (int64_t i = call->batch->size - 1; i >= -1; i--) {
        if (i >= 0 && !call->is_valid[i])
            continue;
        uint8_t *own =
            i < 0 ? last : field->data + (size_t)i * field->type.size_bytes + piece.offset;
        for (size_t at = 0; at < piece.runs * piece.stride_bytes; at += piece.stride_bytes) {
            if (later && own_share == 0)
                memcpy(later + at, own + at, piece.run_bytes);
            else if (later)
                kernels->mix(dtype, later + at, own + at, items, (float)own_share,
                             (float)(1 - own_share));
            else if (i >= 0)
                memcpy(last + at, own + at, piece.run_bytes);
        }
        later = own;
    }
}

static void mix_region(const fl_batch_call *call, const rows *field, region whole,
                       double own_share) {
    if (whole.run_bytes == 0)
        return;
    size_t most_runs = FL_MAX(PIECE_BYTES / whole.stride_bytes, 1);
    for (size_t run = 0; run < whole.runs; run += most_runs)
        for (size_t done = 0; done < whole.run_bytes; done += PIECE_BYTES)
            mix_piece(call, field,
                      (region){whole.offset + run * whole.stride_bytes + done,
                               FL_MIN(PIECE_BYTES, whole.run_bytes - done),
                               FL_MIN(most_runs, whole.runs - run), whole.stride_bytes},
                      own_share);
}

static void mix_whole(const fl_batch_call *call, const rows *field, double own_share) {
    size_t size_bytes = field->type.size_bytes;
    mix_region(call, field, (region){0, size_bytes, 1, size_bytes}, own_share);
}

static double number_at(fl_dtype dtype, const void *items, size_t index) {
    switch (dtype) {
    case FL_INT8:
        return ((const int8_t *)items)[index];
    case FL_INT16:
        return ((const int16_t *)items)[index];
    case FL_UINT16:
        return ((const uint16_t *)items)[index];
    case FL_INT32:
        return ((const int32_t *)items)[index];
    case FL_UINT32:
        return ((const uint32_t *)items)[index];
    case FL_INT64:
        return (double)((const int64_t *)items)[index];
    case FL_UINT64:
        return (double)((const uint64_t *)items)[index];
    case FL_FLOAT16:
        return fl_float_of_float16(((const uint16_t *)items)[index]);
    case FL_BFLOAT16:
        return fl_float_of_bfloat16(((const uint16_t *)items)[index]);
    case FL_FLOAT32:
        return ((const float *)items)[index];
    case FL_FLOAT64:
        return ((const double *)items)[index];
    default:
        return ((const uint8_t *)items)[index];
    }
}

/* Makes the labels float32 shares of the classes, and mixes them. */
static fl_status mix_labels(const mix_params *params, fl_batch_call *call, double own_share,
                            fl_error *err) {
    rows given;
    int64_t shape[] = {call->batch->size, 0};
    FL_TRY(open_rows(call, params->labels, &given, err));
    FL_TRY(count_classes(params, &given.type, &shape[1], err));
    size_t count = (size_t)shape[0], length = (size_t)shape[1];
    const void *old = fl_arena_copy(call->arena, given.data, count * given.type.size_bytes);
    if (!old)
        return fl_fail_memory(err);
    void *data;
    FL_TRY(fl_batch_put_array(call->batch, call->pool, params->labels,
                              fl_array_value(FL_FLOAT32, 2, shape, NULL), &data, err));
    float *shares = memset(data, 0, count * length * sizeof *shares);
    for (size_t i = 0; given.type.ndim == 1 && i < count * length; i++)
        shares[i] = (float)number_at(given.type.dtype, old, i);
    for (size_t i = 0; given.type.ndim == 0 && i < count; i++) {
        double label = number_at(given.type.dtype, old, i);
        if (label < 0 || label >= (double)length)
            return fl_fail_mismatch(call, (int64_t)i, err,
                                    "its '%s' is %.0f, but num_classes is %" PRId64, params->labels,
                                    label, shape[1]);
        shares[i * length + (size_t)label] = 1;
    }
    rows mixed = {fl_array_value(FL_FLOAT32, 1, &shape[1], NULL), data};
    mix_whole(call, &mixed, own_share);
    return FL_OK;
}

/* Refuses a mask or boxes that have no role, as check_mix() does those that have one. */
static fl_status check_other_fields(const fl_op *op, const fl_batch *batch, fl_arena *scratch,
                                    fl_error *err) {
    for (const fl_batch_field *field = batch->fields; field < batch->fields + batch->count;
         field++) {
        fl_value first = field->buffer ? fl_array_row(&field->array, 0) : field->items[0];
        fl_suspect suspect;
        FL_TRY(fl_find_suspect(field->name, &first, NULL, scratch, &suspect, err));
        if (suspect.guess && strcmp(field->name, op->field) != 0 &&
            !fl_roles_find(batch->roles, field->name) &&
            !fl_roles_is_independent(batch->roles, field->name))
            return fl_fail(err, FL_ERR_ARGUMENT,
                           "'%s' seems to describe the image '%s', and would no longer match it; "
                           "drop it with keep(), or mark it with ops.annotate(independent=)",
                           field->name, op->field);
    }
    return FL_OK;
}

static fl_status apply_mixup(const fl_op *op, fl_batch_call *call, fl_error *err) {
    FL_TRY(check_other_fields(op, call->batch, call->arena, err));
    const mix_params *params = op->params;
    rows images;
    FL_TRY(open_rows(call, op->field, &images, err));
    FL_TRY(check_blendable(op, &images.type, err));
    /* A share this small changes no float, but subnormal products would be very slow. */
    double own_share = fl_draw_beta(&call->rng, params->alpha);
    own_share = own_share < 0x1p-40 ? 0 : own_share;
    mix_whole(call, &images, own_share);
    return mix_labels(params, call, own_share, err);
}

static const fl_op_type fl_op_mixup = {
    .name = "mixup",
    .parameters = FL_PARAMS(MIX_PARAMS),
    FL_DEFAULTS(mix_params, .alpha = 1, .labels = "label", .layout = LAYOUT_UNKNOWN),
    .is_random = true,
    .parse = parse_mix,
    .check = check_mix,
    .apply_batch = apply_mixup,
};
FL_REGISTER_OP(fl_op_mixup);

typedef struct span {
    size_t start, size;
} span;

/* About a random centre, and cut to the side. */
static span draw_span(fl_rng *rng, int64_t side, double share) {
    int64_t center = (int64_t)fl_rng_below(rng, (uint64_t)side);
    int64_t half = (int64_t)(share / 2 * (double)side), start = FL_MAX(center - half, 0);
    return (span){(size_t)start, (size_t)(FL_MIN(center + half, side) - start)};
}

static fl_status apply_cutmix(const fl_op *op, fl_batch_call *call, fl_error *err) {
    FL_TRY(check_other_fields(op, call->batch, call->arena, err));
    const mix_params *params = op->params;
    rows images;
    int layout;
    FL_TRY(open_rows(call, op->field, &images, err));
    FL_TRY(find_layout(op, &images.type, &layout, err));
    if (images.type.size_bytes == 0)
        return mix_labels(params, call, 1, err);
    const int64_t *sides = images.type.shape + (layout == LAYOUT_CHW);
    size_t planes = layout == LAYOUT_CHW ? (size_t)images.type.shape[0] : 1;
    size_t height = (size_t)sides[0], width = (size_t)sides[1];
    size_t pixel_bytes = images.type.size_bytes / (planes * height * width);

    double share = sqrt(1 - fl_draw_beta(&call->rng, params->alpha));
    span across = draw_span(&call->rng, sides[1], share);
    span down = draw_span(&call->rng, sides[0], share);
    for (size_t plane = 0; plane < planes; plane++) {
        size_t corner = (plane * height + down.start) * width + across.start;
        region box = {corner * pixel_bytes, across.size * pixel_bytes, down.size,
                      width * pixel_bytes};
        mix_region(call, &images, box, 0);
    }
    return mix_labels(params, call,
                      1 - (double)(across.size * down.size) / (double)(width * height), err);
}

static const fl_op_type fl_op_cutmix = {
    .name = "cutmix",
    .parameters = FL_PARAMS(MIX_PARAMS, {"layout", fl_param_choice, FL_AT(mix_params, layout),
                                         FL_CHOICES("chw", "hwc")}),
    FL_DEFAULTS(mix_params, .alpha = 1, .labels = "label", .layout = LAYOUT_UNKNOWN),
    .is_random = true,
    .parse = parse_mix,
    .check = check_mix,
    .apply_batch = apply_cutmix,
};
FL_REGISTER_OP(fl_op_cutmix);
