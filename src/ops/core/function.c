/* The caller's own function of samples or of batches, or filter, as an operation. */
#include "ops/op.h"

typedef union function_params {
    fl_step_fn fn;
    fl_filter_fn filter;
    fl_batch_fn batch_fn;
} function_params;

static fl_status check_function(const fl_op *op, fl_schema *schema, fl_error *err) {
    (void)op, (void)err;
    schema->count = 0;
    schema->is_open = true;
    return FL_OK;
}

/* The caller's code may fill in the message alone, or nothing. */
static fl_status fail_for_caller(fl_status status, fl_error *own, fl_error *err) {
    own->message[sizeof own->message - 1] = '\0';
    status = status < FL_ERR_ARGUMENT ? FL_ERR_CALLBACK : status;
    return fl_fail(err, status, "%s", own->message[0] ? own->message : "it failed");
}

static fl_status apply_function(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                                fl_error *err) {
    const function_params *params = op->params;
    fl_meter_enter(call->env->meter, FL_STAGE_MAP);
    fl_error own;
    own.message[0] = '\0';
    fl_status status = params->fn(op->user, sample, &call->context, &own);
    if (status == FL_OK && sample->keep) /* it may have set its fields aside itself */
        fl_meter_enter(call->env->meter, FL_STAGE_COLLATE);
    return status == FL_OK ? FL_OK : fail_for_caller(status, &own, err);
}

const fl_op_type fl_op_function = {
    .name = "function",
    .params_bytes = sizeof(function_params),
    .is_random = true,
    .check = check_function,
    .apply = apply_function,
};

static fl_status apply_batch_function(const fl_op *op, fl_batch_call *call, fl_error *err) {
    return ((const function_params *)op->params)->batch_fn(call, err);
}

static const fl_op_type batch_function_type = {
    .name = "function",
    .params_bytes = sizeof(function_params),
    .is_random = true,
    .check = check_function,
    .apply_batch = apply_batch_function,
};

fl_status fl_op_ask_filter(const fl_op *op, const fl_sample *sample, const fl_step_context *context,
                           bool *keeps, fl_error *err) {
    const function_params *params = op->params;
    fl_error own;
    own.message[0] = '\0';
    *keeps = true;
    fl_status status = params->filter(op->user, sample, context, keeps, &own);
    return status == FL_OK || (status == FL_PENDING && !context)
               ? status
               : fail_for_caller(status, &own, err);
}

static fl_status apply_filter(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                              fl_error *err) {
    if (!call->needs_filters)
        return FL_OK;
    bool keeps;
    fl_meter_enter(call->env->meter, FL_STAGE_MAP);
    FL_TRY(fl_op_ask_filter(op, sample, &call->context, &keeps, err));
    return keeps ? FL_OK : fl_fail(err, FL_END, "it drops the sample");
}

const fl_op_type fl_op_filter = {
    .name = "filter",
    .params_bytes = sizeof(function_params),
    .apply = apply_filter,
    .follow = fl_follow_unchanged,
};

static fl_status set_function(fl_op *op, function_params function, fl_error *err) {
    if (!op)
        return fl_fail_memory(err);
    *(function_params *)op->params = function;
    return FL_OK;
}

fl_status fl_op_of_function(const char *name, fl_step_fn fn, void (*release)(void *user),
                            void *user, fl_op **out, fl_error *err) {
    *out = fl_op_allocate_named(&fl_op_function, name, release, user);
    return set_function(*out, (function_params){.fn = fn}, err);
}

fl_status fl_op_of_batch_function(const char *name, fl_batch_fn fn, void (*release)(void *user),
                                  void *user, fl_op **out, fl_error *err) {
    *out = fl_op_allocate_named(&batch_function_type, name, release, user);
    return set_function(*out, (function_params){.batch_fn = fn}, err);
}

fl_status fl_op_of_filter(const char *name, fl_filter_fn fn, void (*release)(void *user),
                          void *user, fl_op **out, fl_error *err) {
    *out = fl_op_allocate_named(&fl_op_filter, name, release, user);
    return set_function(*out, (function_params){.filter = fn}, err);
}
