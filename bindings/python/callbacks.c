/* The library's calls into Python. Each takes the GIL, on whichever thread it finds itself. */
#include "binding.h"

#include "base/interrupt.h"
#include "codec/image.h"
#include "data/schema.h"
#include "pipeline/flat_map.h"

#include <string.h>

#define OWN_BUFFER_BYTES ((size_t)16 << 10)

fl_status fl_py_fail_from_exception(fl_status usual, fl_error *err) {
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

/* The object whose memory an array or a view shows, or NULL if a thread that had the GIL could
 * write to that. The caller's references to `object` are those of a triple and of a view. */
static PyObject *private_owner(PyObject *object) {
    bool is_shared = false;
    for (Py_ssize_t own_references = 2;; own_references = 1) {
        /* Memoryviews of one another share one reference to their object. */
        is_shared |= Py_REFCNT(object) > own_references || PyMemoryView_Check(object);
        if (PyBytes_Check(object) || fl_py_own_memory(object))
            break;
        PyObject *base =
            PyObject_GetAttrString(object, PyMemoryView_Check(object) ? "obj" : "base");
        bool is_view = base && base != Py_None && Py_REFCNT(base) > 1;
        PyErr_Clear();
        Py_XDECREF(base);
        if (!is_view)
            break;
        object = base;
    }
    Py_buffer view;
    if (is_shared && PyObject_GetBuffer(object, &view, PyBUF_FULL_RO) == 0) {
        is_shared = !view.readonly;
        PyBuffer_Release(&view);
    }
    PyErr_Clear();
    return is_shared ? NULL : object;
}

/* Points `value` at a copy of what `view` shows, and releases that. False if memory ran out. */
static bool copy_view(fl_value *value, Py_buffer *view, bool keeps_gil, fl_arena *arena) {
    bool is_copied;
    if (keeps_gil || value->size_bytes < FL_PY_LARGE_BYTES)
        is_copied = fl_value_copy(value, arena);
    else
        WITHOUT_GIL(is_copied = fl_value_copy(value, arena));
    PyBuffer_Release(view);
    return is_copied;
}

/* An array that lies in one of the function's inputs, which nothing refers to any more, stays where
 * it is. Anything else is copied: into the batch's arena, if this is the last operation. */
static fl_status add_result(fl_sample *sample, const char *name, PyObject *triple, fl_error *err) {
    fl_value value;
    Py_buffer view;
    FL_TRY(fl_check_field_name(name, err));
    if (!fl_py_to_value(triple, &value, &view))
        return fl_py_fail_from_exception(FL_ERR_ARGUMENT, err);
    PyObject *owner = value.size_bytes >= OWN_BUFFER_BYTES ? private_owner(view.obj) : NULL;
    void **memory = owner ? fl_py_own_memory(owner) : NULL;
    bool is_done, stays = memory && (uintptr_t)value.data % fl_value_alignment(&value) == 0;
    fl_arena *arena = sample->keep && !stays ? sample->keep : sample->arena;
    if (stays) {
        is_done = fl_arena_adopt(arena, *memory);
        *memory = is_done ? NULL : *memory;
        PyBuffer_Release(&view);
    } else {
        is_done = copy_view(&value, &view, !owner, arena);
    }
    if (!is_done || !(name = fl_arena_copy(arena, name, strlen(name))))
        return fl_fail_memory(err);
    FL_TRY(fl_sample_append(sample, name, value, err));
    sample->fields[sample->count - 1].is_kept = arena == sample->keep;
    return FL_OK;
}

/* In each pair is a name and a triple, or None for a field that is as it was. */
static fl_status replace_fields(fl_sample *sample, PyObject *pairs, fl_error *err) {
    const fl_sample before = *sample;
    sample->count = sample->capacity = 0;
    for (Py_ssize_t i = 0; i < PyList_Size(pairs); i++) {
        const char *name;
        PyObject *triple;
        if (!PyArg_ParseTuple(PyList_GetItem(pairs, i), "yO", &name, &triple))
            return fl_py_fail_from_exception(FL_ERR_ARGUMENT, err);
        const fl_field *old = triple == Py_None ? fl_sample_find(&before, name) : NULL;
        FL_TRY(old ? fl_sample_append(sample, old->name, old->value, err)
                   : add_result(sample, name, triple, err));
    }
    return FL_OK;
}

/* Takes the GIL, and calls a function of a sample. It gives a text if it is at fault itself.
 * `wanted` is NULL, except for flat_map. */
static fl_status call_on_sample(PyObject *callable, const fl_sample *sample,
                                const fl_step_context *context, const fl_flat_results *wanted,
                                PyGILState_STATE *state, PyObject **result, fl_error *err) {
    /* The function's arrays are its own. The larger ones are made first, while others have the GIL.
     * If one cannot be, it is tried again there. */
    void **copies = fl_arena_alloc(sample->arena, sample->count, sizeof *copies);
    for (size_t i = 0; copies && i < sample->count; i++) {
        const fl_value *value = &sample->fields[i].value;
        bool gets_buffer = value->kind == FL_KIND_ARRAY && value->size_bytes >= OWN_BUFFER_BYTES;
        fl_arena_reserve(sample->arena, gets_buffer ? value->size_bytes : 0);
        copies[i] = gets_buffer ? fl_clone(value->data, value->size_bytes, 1) : NULL;
    }
    *state = fl_py_enter();
    *result = PyObject_CallFunction(
        callable, wanted ? "NLLKLL" : "NLLK", fl_py_from_sample(sample, copies),
        (long long)context->epoch, (long long)context->position,
        (unsigned long long)context->random_key, (long long)(wanted ? wanted->first : 0),
        (long long)(wanted ? wanted->end : 0));
    if (!*result)
        return fl_py_fail_from_exception(FL_ERR_CALLBACK, err);
    return PyBytes_Check(*result) ? fl_fail(err, FL_ERR_ARGUMENT, "%s", PyBytes_AsString(*result))
                                  : FL_OK;
}

/* The callable returns the new fields and whether it draws. */
fl_status fl_py_run_function(void *callable, fl_sample *sample, const fl_step_context *context,
                             fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    PyGILState_STATE state;
    PyObject *result;
    fl_status status = call_on_sample(callable, sample, context, NULL, &state, &result, err);
    if (status == FL_OK) {
        sample->has_draws |= PyTuple_GetItem(result, 1) == Py_True;
        status = replace_fields(sample, PyTuple_GetItem(result, 0), err);
    }
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

/* The callable returns the fields of each wanted result, whether it draws, and their number. */
fl_status fl_py_run_flat_map(void *callable, fl_sample *sample, const fl_step_context *context,
                             fl_flat_results *results, fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    PyGILState_STATE state;
    PyObject *result;
    fl_status status = call_on_sample(callable, sample, context, results, &state, &result, err);
    if (status == FL_OK) {
        PyObject *wanted = PyTuple_GetItem(result, 0);
        Py_ssize_t count = PyList_Size(wanted);
        sample->has_draws |= PyTuple_GetItem(result, 1) == Py_True;
        results->count = PyLong_AsLongLong(PyTuple_GetItem(result, 2));
        results->samples = fl_arena_alloc(sample->arena, (size_t)count, sizeof *sample);
        status = results->samples ? FL_OK : fl_fail_memory(err);
        for (Py_ssize_t i = 0; status == FL_OK && i < count; i++) {
            results->samples[i] = *sample;
            status = replace_fields(&results->samples[i], PyList_GetItem(wanted, i), err);
        }
    }
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

/* The callable returns a bool, or None if it needs the whole sample. */
fl_status fl_py_run_filter(void *callable, const fl_sample *sample, const fl_step_context *context,
                           bool *keeps, fl_error *err) {
    static const fl_step_context of_index = {-1, -1, 0};
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    PyGILState_STATE state;
    PyObject *result;
    fl_status status =
        call_on_sample(callable, sample, context ? context : &of_index, NULL, &state, &result, err);
    *keeps = result == Py_True;
    status = result == Py_None ? FL_PENDING : status;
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
    fl_status status = self->iterator ? FL_OK : fl_py_fail_from_exception(FL_ERR_CALLBACK, err);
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
    fl_status status = PyErr_Occurred() ? fl_py_fail_from_exception(FL_ERR_CALLBACK, err)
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
        status = copy_view(&value, &view, false, arena) ? FL_OK : fl_fail_memory(err);
        image->pixels = value.data;
    } else {
        status = fl_py_fail_from_exception(FL_ERR_CORRUPT, err);
    }
    Py_XDECREF(triple);
    PyGILState_Release(state);
    return status;
}

/* A signal handler's exception stays set, for the call that is then cut short. */
static bool is_interrupted(void) {
    return Py_IsInitialized() && PyGILState_GetThisThreadState() &&
           !fl_py_report_progress(Py_None, 0);
}

void fl_py_install_callbacks(void) {
    fl_set_interrupt_check(is_interrupted);
    fl_set_fallback_decoder(decode_with_pillow);
}
