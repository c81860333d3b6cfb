/* The caller's own step as an operation. */
#include "ops/op.h"

#include <string.h>

typedef struct function_params {
    fl_step_fn fn;
    void (*release)(void *user);
    void *user;
} function_params;

static fl_status check_function(const fl_op *op, fl_schema *schema, fl_error *err) {
    (void)op, (void)err;
    schema->count = 0;
    schema->is_open = true;
    return FL_OK;
}

static fl_status apply_function(const fl_op *op, fl_sample *sample, const fl_op_call *call,
                                fl_error *err) {
    const function_params *params = op->params;
    fl_meter_enter(call->tools->meter, FL_STAGE_MAP);
    /* The step may fill in the message alone, or nothing. */
    fl_error own;
    own.message[0] = '\0';
    fl_status status = params->fn(params->user, sample, &call->context, &own);
    if (status == FL_OK)
        return FL_OK;
    own.message[sizeof own.message - 1] = '\0';
    status = status < FL_ERR_ARGUMENT ? FL_ERR_CALLBACK : status;
    return fl_fail(err, status, "%s", own.message[0] ? own.message : "it failed");
}

static void close_function(fl_op *op) {
    const function_params *params = op->params;
    if (params->release)
        params->release(params->user);
}

const fl_op_type fl_op_function = {
    .name = "function",
    .params_bytes = sizeof(function_params),
    .is_random = true,
    .check = check_function,
    .apply = apply_function,
    .close = close_function,
};

fl_status fl_op_of_function(const char *name, fl_step_fn fn, void (*release)(void *user),
                            void *user, fl_op **out, fl_error *err) {
    *out = NULL;
    fl_op *op = fl_op_allocate(&fl_op_function);
    if (!op) {
        if (release)
            release(user);
        return fl_fail_memory(err);
    }
    *(function_params *)op->params = (function_params){fn, release, user};
    op->name = op->label = fl_arena_copy(&op->arena, name, strlen(name));
    if (!op->name) {
        fl_op_release(op);
        return fl_fail_memory(err);
    }
    *out = op;
    return FL_OK;
}
