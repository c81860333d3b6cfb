/* The library's calls into Python. Each takes the GIL, on whichever thread it finds itself. */
#include "binding.h"

#include "base/interrupt.h"
#include "codec/image.h"

/* Turns the pending exception into a status, with `usual` for an ordinary one. */
static fl_status fail_from_exception(fl_status usual, fl_error *err) {
    fl_status status = !PyErr_ExceptionMatches(PyExc_Exception)    ? FL_ERR_INTERRUPTED
                       : PyErr_ExceptionMatches(PyExc_MemoryError) ? FL_ERR_MEMORY
                                                                   : usual;
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    PyObject *name = PyType_GetName((PyTypeObject *)type);
    PyObject *text = !name                      ? NULL
                     : status == FL_ERR_CORRUPT ? PyObject_Str(value)
                                                : PyUnicode_FromFormat("%U: %S", name, value);
    PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace") : NULL;
    fl_error_set(err, status, 0, "%s", bytes ? PyBytes_AsString(bytes) : "an exception");
    PyErr_Clear();
    PyObject *owned[] = {bytes, text, name, type, value, traceback};
    for (size_t i = 0; i < FL_COUNT(owned); i++)
        Py_XDECREF(owned[i]);
    return status;
}

static fl_status replace_fields(fl_sample *sample, PyObject *pairs, fl_error *err) {
    while (fl_sample_field_count(sample))
        fl_sample_remove(sample, fl_sample_field_name(sample, 0));
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); i++) {
        const char *name;
        PyObject *triple;
        fl_value value;
        Py_buffer view;
        if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "yO", &name, &triple) ||
            !fl_py_to_value(triple, &value, &view))
            return fail_from_exception(FL_ERR_ARGUMENT, err);
        fl_status status = fl_sample_set(sample, name, &value, err);
        PyBuffer_Release(&view);
        FL_TRY(status);
    }
    return FL_OK;
}

/* The callable returns the new fields and whether it draws, or a text if the step itself is at
 * fault. */
fl_status fl_py_run_step(void *callable, fl_sample *sample, const fl_step_context *context,
                         fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    PyGILState_STATE state = fl_py_enter();
    PyObject *result = PyObject_CallFunction(
        callable, "NLLK", fl_py_from_sample(sample), (long long)context->epoch,
        (long long)context->position, (unsigned long long)context->random_key);
    fl_status status;
    if (!result)
        status = fail_from_exception(FL_ERR_CALLBACK, err);
    else if (PyBytes_Check(result))
        status = fl_fail(err, FL_ERR_ARGUMENT, "%s", PyBytes_AsString(result));
    else
        status = replace_fields(sample, PyTuple_GetItem(result, 0), err);
    if (status == FL_OK)
        sample->has_draws |= PyTuple_GetItem(result, 1) == Py_True;
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

/* The callable returns a bool, or None if it needs the whole sample. */
fl_status fl_py_run_filter(void *callable, const fl_sample *sample, const fl_step_context *context,
                           bool *keeps, fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    PyGILState_STATE state = fl_py_enter();
    PyObject *result =
        context ? PyObject_CallFunction(callable, "NLLK", fl_py_from_sample(sample),
                                        (long long)context->epoch, (long long)context->position,
                                        (unsigned long long)context->random_key)
                : PyObject_CallFunction(callable, "NiiK", fl_py_from_sample(sample), -1, -1, 0ULL);
    fl_status status = result == Py_None ? FL_PENDING : FL_OK;
    if (!result)
        status = fail_from_exception(FL_ERR_CALLBACK, err);
    else if (PyBytes_Check(result))
        status = fl_fail(err, FL_ERR_ARGUMENT, "%s", PyBytes_AsString(result));
    *keeps = result == Py_True;
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

typedef struct iteration {
    PyObject *iterator, *item;
} iteration;

static fl_status open_iteration(void *callable, fl_stream_cycle cycle, void **out, fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    iteration *self = *out = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    PyGILState_STATE state = fl_py_enter();
    self->iterator = PyObject_CallFunction(callable, "LK", (long long)cycle.number,
                                           (unsigned long long)cycle.random_key);
    fl_status status = self->iterator ? FL_OK : fail_from_exception(FL_ERR_CALLBACK, err);
    PyGILState_Release(state);
    if (status != FL_OK)
        fl_free(self);
    return status;
}

/* The iterator gives bytes, or a text if it has failed. */
static fl_status next_item(void *user, fl_bytes *item, fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    iteration *self = user;
    PyGILState_STATE state = fl_py_enter();
    Py_XDECREF(self->item);
    self->item = PyIter_Next(self->iterator);
    const char *failure = NULL;
    if (self->item && PyUnicode_Check(self->item))
        failure = PyUnicode_AsUTF8AndSize(self->item, NULL);
    else if (self->item)
        *item = (fl_bytes){(const uint8_t *)PyBytes_AsString(self->item),
                           (size_t)PyBytes_Size(self->item)};
    fl_status status = PyErr_Occurred() ? fail_from_exception(FL_ERR_CALLBACK, err)
                       : failure        ? fl_fail(err, FL_ERR_CALLBACK, "%s", failure)
                       : self->item     ? FL_OK
                                        : FL_END;
    PyGILState_Release(state);
    return status;
}

static void close_iteration(void *user) {
    iteration *self = user;
    if (self->item)
        fl_py_release(self->item);
    fl_py_release(self->iterator);
    fl_free(self);
}

fl_iterable fl_py_iterable(PyObject *callable) {
    return (fl_iterable){open_iteration, next_item,           close_iteration,
                         fl_py_release,  Py_NewRef(callable), FL_SHARING_UNKNOWN};
}

/* A signal handler's exception stays set, for the call that is then cut short. */
bool fl_py_check_signals(void *user, int64_t rows) {
    (void)user, (void)rows;
    PyGILState_STATE state = PyGILState_Ensure();
    bool goes_on = !PyErr_Occurred() && PyErr_CheckSignals() == 0;
    PyGILState_Release(state);
    return goes_on;
}

static fl_status decode_with_pillow(fl_image *image, fl_bytes encoded,
                                    const fl_decode_options *options, fl_arena *arena,
                                    fl_error *err) {
    static const char *const modes[] = {"rgb", "gray", "unchanged"};
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    PyGILState_STATE state = fl_py_enter();
    PyObject *pixels = fl_py_call(
        "feedline._base.pillow", "decode",
        Py_BuildValue("y#sNL", encoded.data, (Py_ssize_t)encoded.size,
                      options->holds_labels ? "labels" : modes[options->mode],
                      PyBool_FromLong(options->apply_exif_orientation), (long long)FL_MAX_PIXELS));
    PyObject *triple =
        pixels ? fl_py_call("feedline._base.values", "to_native", Py_BuildValue("(N)", pixels))
               : NULL;
    fl_value value;
    Py_buffer view;
    fl_status status;
    if (triple && fl_py_to_value(triple, &value, &view)) {
        image->height = (int32_t)value.shape[0];
        image->width = (int32_t)value.shape[1];
        image->channels = (int32_t)value.shape[2];
        image->dtype = value.dtype;
        image->pixels = fl_arena_copy(arena, value.data, value.size_bytes);
        status = image->pixels ? FL_OK : fl_fail_memory(err);
        PyBuffer_Release(&view);
    } else {
        status = fail_from_exception(FL_ERR_CORRUPT, err);
    }
    Py_XDECREF(triple);
    PyGILState_Release(state);
    return status;
}

static bool is_interrupted(void) {
    return Py_IsInitialized() && PyGILState_GetThisThreadState() && !fl_py_check_signals(NULL, 0);
}

void fl_py_install_callbacks(void) {
    fl_set_interrupt_check(is_interrupted);
    fl_set_fallback_decoder(decode_with_pillow);
}
