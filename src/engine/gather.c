#include "engine/gather.h"

#include "engine/jobs/source.h"

#include <string.h>

/* From here on, a batch will have left the cache by the time that the consumer reads it. */
#define LARGE_BATCH_BYTES ((size_t)8 << 20)

bool fl_gather_can_convert(const fl_dataset *data) {
    const fl_field_spec *spec = fl_schema_find(&data->schema, "image");
    return spec && fl_spec_is_fixed(spec) && spec->type.dtype == FL_UINT8 && !data->batch_op_count;
}

static fl_status converted_type(const fl_op *last, fl_value *row, fl_error *err) {
    if (!last)
        return FL_OK;
    if (!last->type->ends_view || !last->type->reshape || !last->type->adjust)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s is no conversion of pixels", last->name);
    FL_TRY(fl_check_image_type(row, last->field, err));
    return last->type->reshape(last, row, err);
}

static fl_status convert(const fl_op *last, const fl_value *pixels, void *out, bool is_large,
                         fl_arena *arena, fl_error *err) {
    fl_meter meter = {.stage = FL_STAGE_TRANSFORM, .since_ns = fl_now_ns()};
    fl_view view = {.arena = arena, .env = {.meter = &meter}};
    fl_rng unused = {0};
    fl_value result;
    fl_arena_reset(arena);
    FL_TRY(fl_view_of_pixels(&view, pixels, last->field, err));
    FL_TRY(last->type->adjust(last, &view, &unused, err));
    return fl_view_finish(&view, out, is_large, &result, err);
}

static fl_value row_of(const fl_value *rows) {
    return fl_array_value(rows->dtype, rows->ndim - 1, rows->shape + 1, rows->data);
}

fl_status fl_gather(fl_batch *batch, fl_pool *pool, const fl_op *last, const fl_value *part,
                    const int64_t *places, int64_t count, fl_error *err) {
    if (part->kind != FL_KIND_ARRAY || part->ndim < 1 || part->shape[0] != count ||
        part->size_bytes != fl_array_value(part->dtype, part->ndim, part->shape, NULL).size_bytes)
        return fl_fail(err, FL_ERR_ARGUMENT, "a part of a batch is not of the size that it states");
    fl_value from = row_of(part), made = from;
    FL_TRY(converted_type(last, &made, err));
    if (!batch->count) {
        int64_t shape[FL_MAX_DIMS + 1] = {batch->size};
        memcpy(shape + 1, made.shape, (size_t)made.ndim * sizeof *shape);
        void *rows;
        FL_TRY(fl_batch_put_array(batch, pool, "rows",
                                  fl_array_value(made.dtype, made.ndim + 1, shape, NULL), &rows,
                                  err));
    }
    const fl_value *whole = &batch->fields->array;
    fl_value to = row_of(whole);
    if (!fl_value_same_type(&made, &to))
        return fl_fail(err, FL_ERR_MISMATCH, "the parts of a batch have rows of %s and of %s",
                       fl_type_name(&made).text, fl_type_name(&to).text);
    for (int64_t i = 0; i < count; i++)
        FL_TRY(fl_check_range("a row's place", places[i], 0, whole->shape[0] - 1, err));

    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (int64_t i = 0; status == FL_OK && from.size_bytes && i < count; i++) {
        from.data = (const uint8_t *)part->data + (size_t)i * from.size_bytes;
        void *out = (uint8_t *)whole->data + (size_t)places[i] * to.size_bytes;
        if (last)
            status = convert(last, &from, out, whole->size_bytes >= LARGE_BATCH_BYTES, &arena, err);
        else
            memcpy(out, from.data, from.size_bytes);
    }
    fl_arena_free(&arena);
    return status;
}
