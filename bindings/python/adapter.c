/* Functions that only the PyTorch adapter and the transfer to a device use. */
#include "binding.h"

#include "codec/jpeg/decoder.h"
#include "pipeline/dataset.h"

/* ---- Memory from Python ---- */

/* Compute threads allocate the small fields, and should not have to wait for the GIL. */
#define MIN_PYTHON_BLOCK_BYTES ((size_t)64 << 10)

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
static void *call_allocator(PyObject *allocator, const char *method, size_t argument) {
    if (!Py_IsInitialized())
        return NULL;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *result = PyObject_CallMethod(allocator, method, "K", (unsigned long long)argument);
    void *address = result && PyLong_Check(result) ? PyLong_AsVoidPtr(result) : NULL;
    Py_XDECREF(result);
    if (PyErr_Occurred())
        defer_exception();
    PyErr_Restore(type, value, traceback);
    PyGILState_Release(state);
    return address;
}

static void *allocate(void *allocator, size_t size_bytes) {
    return size_bytes < MIN_PYTHON_BLOCK_BYTES ? fl_alloc_block(size_bytes)
                                               : call_allocator(allocator, "allocate", size_bytes);
}

static void release(void *allocator, void *memory, size_t size_bytes) {
    if (size_bytes < MIN_PYTHON_BLOCK_BYTES)
        fl_free_block(memory, size_bytes);
    else
        call_allocator(allocator, "release", (size_t)memory);
}

fl_allocator fl_py_allocator(PyObject *allocator) {
    return (fl_allocator){allocate, release, fl_py_release, Py_NewRef(allocator), .recycles = true};
}

/* ---- Datasets ---- */

FL_PY_FUNCTION(blank) {
    long long channels;
    return PyArg_ParseTuple(args, "L", &channels) ? MAKE_DATASET(fl_dataset_blank, channels) : NULL;
}

FL_PY_CAPSULE(store, STORE_CAPSULE, fl_keyed_close)

FL_PY_FUNCTION_OF_NOTHING(open_entry_points) {
    fl_keyed *store = fl_jpeg_open_store();
    return store ? wrap_store(store) : Py_NewRef(Py_None);
}

FL_PY_FUNCTION(apply) {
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
    bool is_done = SUCCEEDS_WITHOUT_GIL(fl_dataset_apply, data, path ? NULL : &image, path,
                                        random_key, store, &sample);
    PyObject *result = is_done ? fl_py_from_sample(&sample, NULL) : NULL;
    fl_arena_free(&arena);
    if (!path)
        PyBuffer_Release(&view);
    return result;
}
