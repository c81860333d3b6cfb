/* Python functions of batches, as operations.
 *
 * From the first of them on, a batch is a dict of Python values, since a function may return any
 * object. run_ops() takes it through the rest of the dataset's operations: on a loader's thread
 * as far as the functions may run ahead, and from there on when the consumer takes it. */
#include "binding.h"

#include "base/hash.h"
#include "pipeline/dataset.h"

#include <string.h>

/* Reads an array into a field, which the operation may write to, or lends it a list's items.
 * Without either, the items are opaque. */
static bool add_field(fl_batch_call *call, const char *name, PyObject *column, PyObject *original,
                      fl_error *err) {
    fl_value value;
    Py_buffer view;
    fl_batch *batch = call->batch;
    if (fl_check_field_name(name, err) != FL_OK)
        return fl_py_raise(err);
    if (PyTuple_Check(column)) {
        void *data;
        if (!fl_py_to_value(column, &value, &view))
            return false;
        bool is_put = fl_batch_put_array(batch, call->pool, name, value, &data, err) == FL_OK;
        if (is_put)
            WITHOUT_GIL(memcpy(data, value.data, value.size_bytes));
        PyBuffer_Release(&view);
        return is_put || fl_py_raise(err);
    }
    fl_value *items = fl_arena_alloc(call->arena, (size_t)batch->size, sizeof *items);
    fl_batch_field *field = items ? fl_batch_add(batch, name) : NULL;
    if (!field)
        return PyErr_NoMemory();
    field->items = items;
    field->is_borrowed = true;
    field->original = original;
    for (int64_t i = 0; i < batch->size; i++) {
        items[i] = fl_bytes_value(FL_KIND_OPAQUE, "", 0);
        if (column == Py_None)
            continue;
        if (!fl_py_to_value(PyList_GetItem(column, i), &items[i], &view))
            return false;
        PyBuffer_Release(&view);
    }
    return true;
}

static fl_status check_stacked(fl_batch_call *call, const char *name, fl_error *err) {
    if (fl_batch_array(call->batch, name))
        return FL_OK;
    return fl_fail(err, FL_ERR_ARGUMENT,
                   "the function before it must return '%s' as one array, with a row for each flag "
                   "of '__valid__'",
                   name);
}

/* A function may have moved the samples. */
static void blame_no_sample(fl_batch_call *call, int64_t index, fl_error *err) {
    (void)call;
    fl_error_prefix(err, "row %lld of the batch: ", (long long)index);
}

/* `inputs` is what for_operation() gives. */
static PyObject *apply_to_columns(const fl_plan_op *entry, PyObject *inputs, fl_batch_call *call) {
    PyObject *columns, *added, *column, *original;
    Py_ssize_t size;
    const char *name;
    fl_error err;
    if (!PyArg_ParseTuple(inputs, "OOy#", &columns, &added, &call->is_valid, &size))
        return NULL;
    call->batch->size = size;
    for (Py_ssize_t i = 0; i < PyList_Size(columns); i++)
        if (!PyArg_ParseTuple(PyList_GetItem(columns, i), "yOO", &name, &column, &original) ||
            !add_field(call, name, column, original, &err))
            return NULL;
    fl_status status;
    WITHOUT_GIL(status = fl_run_batch_op(entry, call, &err));
    PyObject *result = status == FL_OK ? fl_py_from_fields(call->batch) : fl_py_raise(&err);
    if (result && PyDict_Update(result, added) < 0)
        Py_CLEAR(result);
    return result;
}

/* A native operation, on a batch that is made for it. It takes over `fields`. */
static PyObject *apply_op(const fl_plan_op *entry, PyObject *fields, fl_batch_call call) {
    PyObject *inputs = fl_py_call(
        "feedline._pipeline.batch_functions", "for_operation",
        Py_BuildValue("Nii", fields, entry->op->type->only_moves_fields, call.data->is_mixed));
    if (!inputs)
        return NULL;
    fl_arena arena = {0};
    fl_pool *own_pool = call.pool ? NULL : (call.pool = fl_pool_create(NULL));
    call.arena = &arena;
    call.batch = fl_clone(&(fl_batch){.roles = &entry->roles}, 1, sizeof *call.batch);
    call.rng.key = fl_hash_add(call.rng.key, entry->key);
    call.stack = check_stacked;
    call.blame = blame_no_sample;
    PyObject *result =
        call.pool && call.batch ? apply_to_columns(entry, inputs, &call) : PyErr_NoMemory();
    fl_batch_release(call.batch);
    fl_pool_release(own_pool);
    fl_arena_free(&arena);
    Py_DECREF(inputs);
    return result;
}

/* Takes over `fields`, which have been through *done of the operations on batches. */
static PyObject *run_ops(PyObject *fields, size_t *done, bool is_ahead, fl_batch_call call) {
    const fl_batch *batch = call.batch;
    /* Only a stream's positions are those of one rank. */
    const int64_t place[] = {batch->epoch, batch->position, call.data->is_stream ? call.rank : -1};
    call.rng.key = fl_hash_bytes(call.seed, place, sizeof place);
    for (; fields && *done < call.data->batch_op_count; ++*done) {
        const fl_plan_op *entry = &call.data->batch_ops[*done];
        if (!entry->op->place)
            fields = apply_op(entry, fields, call);
        else if (is_ahead && !entry->op->runs_ahead)
            break;
        else
            fields = PyObject_CallFunction(entry->op->user, "NiKLLL", fields, is_ahead,
                                           (unsigned long long)call.seed, (long long)place[0],
                                           (long long)place[1], (long long)place[2]);
    }
    return fields;
}

/* The batch's result is the fields and how far they got, or an exception that waits for its turn.
 */
fl_status fl_py_run_ahead(fl_batch_call *call, fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    PyGILState_STATE state = fl_py_enter();
    size_t done = call->data->collated_op_count;
    PyObject *given = fl_py_from_fields(call->batch);
    PyObject *fields = run_ops(Py_XNewRef(given), &done, true, *call);
    PyObject *added = fields ? fl_py_call("feedline._pipeline.batch_results", "added_bytes",
                                          Py_BuildValue("OO", fields, given))
                             : NULL;
    if (added)
        call->batch->size_bytes += PyLong_AsSize_t(added);
    else
        Py_CLEAR(fields);
    Py_XDECREF(added);
    Py_XDECREF(given);
    PyObject *result = Py_BuildValue("Nn", fields, (Py_ssize_t)done);
    if (!result) {
        PyObject *type, *traceback;
        PyErr_Fetch(&type, &result, &traceback);
        PyErr_NormalizeException(&type, &result, &traceback);
        if (traceback)
            PyException_SetTraceback(result, traceback);
        Py_XDECREF(traceback);
        Py_XDECREF(type);
    }
    PyGILState_Release(state);
    call->batch->result = result;
    call->batch->release_result = fl_py_release;
    return FL_OK;
}

FL_PY_FUNCTION(finish_batch) {
    fl_batch batch = {0};
    fl_batch_call call = {.batch = &batch};
    PyObject *fields;
    unsigned long long seed;
    long long epoch, position;
    if (!PyArg_ParseTuple(args, "O&O!LLKi", fl_py_to_dataset, &call.data, &PyDict_Type, &fields,
                          &epoch, &position, &seed, &call.rank))
        return NULL;
    call.seed = seed;
    batch.epoch = epoch;
    batch.position = position;
    size_t done = call.data->collated_op_count;
    PyObject *result = PyDict_GetItemString(fields, FL_PY_RESULT_KEY);
    if (result && !PyTuple_Check(result)) {
        PyErr_SetObject((PyObject *)Py_TYPE(result), result);
        return NULL;
    }
    if (result && !PyArg_ParseTuple(result, "On", &fields, &done))
        return NULL;
    return run_ops(Py_NewRef(fields), &done, false, call);
}
