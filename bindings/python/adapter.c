/* What only the PyTorch adapter and the way to a device need. */
#include "binding.h"

#include "codec/jpeg/decoder.h"
#include "pipeline/single.h"

/* ---- Memory from Python ---- */

/* Compute threads allocate the small fields, and should not have to wait for the GIL. */
#define LEAST_LENT_BYTES ((size_t)64 << 10)

static int raise_again(void *exception) {
    PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_DECREF(exception);
    return -1;
}

/* A signal's handler runs in whatever Python code comes next, and the engine can carry no
 * exception. So the main thread gets it at its next chance, as it would have. */
static void defer_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (value && Py_AddPendingCall(raise_again, value) < 0)
        Py_DECREF(value);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
}

/* Any thread. The result is the address that the method returns, or NULL. */
static void *call_lender(PyObject *lender, const char *method, size_t argument) {
    if (!Py_IsInitialized())
        return NULL;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *result = PyObject_CallMethod(lender, method, "K", (unsigned long long)argument);
    void *address = result && PyLong_Check(result) ? PyLong_AsVoidPtr(result) : NULL;
    Py_XDECREF(result);
    if (PyErr_Occurred())
        defer_exception();
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    return address;
}

static void *borrow(void *lender, size_t size_bytes) {
    return size_bytes < LEAST_LENT_BYTES ? fl_alloc_block(size_bytes)
                                         : call_lender(lender, "allocate", size_bytes);
}

static void give_back(void *lender, void *memory, size_t size_bytes) {
    if (size_bytes < LEAST_LENT_BYTES)
        fl_free_block(memory, size_bytes);
    else
        call_lender(lender, "release", (size_t)memory);
}

fl_allocator fl_py_allocator(PyObject *lender) {
    return (fl_allocator){borrow, give_back, fl_py_release, Py_NewRef(lender), .recycles = true};
}

/* ---- Datasets ---- */

static PyObject *blank(PyObject *Py_UNUSED(module), PyObject *args) {
    long long channels;
    if (!PyArg_ParseTuple(args, "L", &channels))
        return NULL;
    fl_dataset *data;
    fl_error err;
    fl_status status = fl_dataset_blank(channels, &data, &err);
    return fl_py_take_dataset(status, data, &err);
}

static void close_store(PyObject *capsule) {
    fl_keyed_close(PyCapsule_GetPointer(capsule, STORE_CAPSULE));
}

static PyObject *open_entry_points(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    fl_keyed *store = fl_jpeg_open_store();
    PyObject *result =
        store ? PyCapsule_New(store, STORE_CAPSULE, close_store) : Py_NewRef(Py_None);
    if (!result)
        fl_keyed_close(store);
    return result;
}

static PyObject *apply(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_dataset *data;
    PyObject *input, *capsule;
    unsigned long long random_key;
    if (!PyArg_ParseTuple(args, "O&OKO", fl_py_to_dataset, &data, &input, &random_key, &capsule))
        return NULL;
    fl_keyed *store = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, STORE_CAPSULE);
    const char *path = NULL;
    fl_value image;
    Py_buffer view;
    if (PyErr_Occurred() || !(PyBytes_Check(input) ? PyArg_Parse(input, "y", &path)
                                                   : fl_py_to_value(input, &image, &view)))
        return NULL;
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status = fl_dataset_apply(data, path ? NULL : &image, path, random_key, store,
                                          &sample, &err));
    PyObject *result = status == FL_OK ? fl_py_from_sample(&sample, NULL) : fl_py_raise(&err);
    fl_arena_free(&arena);
    if (!path)
        PyBuffer_Release(&view);
    return result;
}

PyMethodDef fl_py_adapter_methods[] = {
    {"blank", blank, METH_VARARGS, NULL},
    {"open_entry_points", open_entry_points, METH_NOARGS, NULL},
    {"apply", apply, METH_VARARGS, NULL},
    {0},
};
