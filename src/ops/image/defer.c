#include "ops/image/defer.h"

#include "kernels/cuda/batch.h"
#include "ops/image/device_job.h"

typedef struct defer_params {
    bool is_packed; /* _pack_jobs follows */
    atomic_bool adds_digests;
} defer_params;

static fl_status reshape_defer(const fl_op *op, fl_value *type, fl_error *err) {
    (void)op, (void)err;
    *type = fl_array_value(FL_UINT8, 3, (const int64_t[]){1, FL_FREE_DIM, FL_MAX_CHANNELS}, NULL);
    return FL_OK;
}

/* A view can only give pixels, so the job leaves it as one row of them. */
static fl_status adjust_defer(const fl_op *op, fl_view *view, fl_rng *rng, fl_error *err) {
    (void)rng;
    defer_params *params = op->params;
    if (view->image.channels != 3 || view->retouches)
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes RGB that was only reframed and converted");
    fl_bytes job;
    fl_stacks *stacks = params->is_packed ? view->env.stacks : NULL;
    FL_TRY(fl_device_job_of(view, params->adds_digests, stacks, &job, err));
    const int64_t shape[] = {1, (int64_t)job.size / FL_MAX_CHANNELS, FL_MAX_CHANNELS};
    fl_value row = fl_array_value(FL_UINT8, 3, shape, job.data);
    view->format = NULL;
    return fl_view_of_pixels(view, &row, op->field, err);
}

static const fl_op_type fl_op_defer_decoding = {
    .name = "_defer_decoding",
    .parameters = FL_PARAMS({"is_packed", fl_param_flag, FL_AT(defer_params, is_packed)}),
    .params_bytes = sizeof(defer_params),
    .ends_view = true,
    .follows_format = true,
    .reshape = reshape_defer,
    .adjust = adjust_defer,
};
FL_REGISTER_OP(fl_op_defer_decoding);

void fl_op_add_digests(const fl_op *op, bool is_on) {
    if (op->type == &fl_op_defer_decoding)
        ((defer_params *)op->params)->adds_digests = is_on;
}

static fl_status check_as_bytes(const fl_op *op, fl_schema *schema, fl_error *err) {
    if (!fl_schema_find(schema, op->field))
        return fl_schema_fail_missing(schema, op->field, err);
    return fl_schema_put(schema, op->field, fl_bytes_value(FL_KIND_BYTES, NULL, 0), false, err);
}

static fl_status apply_as_bytes(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                                fl_error *err) {
    (void)err;
    fl_field *field = fl_sample_find(sample, op->field);
    field->value = fl_bytes_value(FL_KIND_BYTES, field->value.data, field->value.size_bytes);
    field->is_kept = call->env->stacks && fl_stacks_appended(call->env->stacks, field->value.data);
    return FL_OK;
}

/* Jobs differ in size, so a batch must list them, not stack them. */
static const fl_op_type fl_op_as_bytes = {
    .name = "_as_bytes",
    .check = check_as_bytes,
    .apply = apply_as_bytes,
};
FL_REGISTER_OP(fl_op_as_bytes);

static fl_status check_same_size(fl_batch_call *call, const fl_bytes *jobs, fl_error *err) {
    size_t count = (size_t)call->batch->size, alike = fl_cuda_count_alike(jobs, count);
    if (alike == count)
        return FL_OK;
    fl_value first = fl_cuda_job_type(jobs[0]), odd = fl_cuda_job_type(jobs[alike]);
    return fl_fail_mismatch(
        call, (int64_t)alike, err,
        "its image is %s, but the batch's first is %s; resize, crop or pad them "
        "to one shape before batch()",
        fl_type_name(&odd).text, fl_type_name(&first).text);
}

/* The jobs were usually written where they are to stay. NULL if memory ran out. */
static fl_buffer *pack(fl_batch_call *call, fl_bytes *jobs, size_t count) {
    fl_buffer *buffer = fl_stacks_appended(call->stacks, jobs[0].data);
    for (size_t i = 1; buffer && i < count; i++)
        buffer = fl_stacks_appended(call->stacks, jobs[i].data);
    if (buffer) {
        fl_ref(&buffer->refs);
        fl_cuda_pack_in_place(jobs, count, FL_CUDA_SCRATCH_BYTES, (void *)buffer->data);
    } else if ((buffer = fl_pool_take(call->pool, fl_cuda_batch_bytes(jobs, count)))) {
        fl_cuda_pack(jobs, count, FL_CUDA_SCRATCH_BYTES, (void *)buffer->data);
    }
    return buffer;
}

static fl_status pack_jobs(const fl_op *op, fl_batch_call *call, fl_error *err) {
    size_t count = (size_t)call->batch->size;
    fl_batch_field *field = fl_batch_find(call->batch, op->field);
    if (!field || !field->items)
        return fl_fail(err, FL_ERR_ARGUMENT, "the batch has no jobs in '%s'", op->field);
    fl_bytes *jobs = fl_arena_alloc(call->arena, count, sizeof *jobs);
    if (!jobs)
        return fl_fail_memory(err);
    for (size_t i = 0; i < count; i++)
        jobs[i] = (fl_bytes){field->items[i].data, field->items[i].size_bytes};
    FL_TRY(check_same_size(call, jobs, err));
    fl_buffer *buffer = pack(call, jobs, count);
    if (!buffer)
        return fl_fail_memory(err);
    int64_t size_bytes = (int64_t)((const fl_cuda_batch *)buffer->data)->size_bytes;
    fl_batch_adopt_array(call->batch, field, fl_array_value(FL_UINT8, 1, &size_bytes, NULL),
                         buffer);
    return FL_OK;
}

static const fl_op_type fl_op_pack_jobs = {
    .name = "_pack_jobs",
    .apply_batch = pack_jobs,
};
FL_REGISTER_OP(fl_op_pack_jobs);
