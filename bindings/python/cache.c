#include "binding.h"

#include "io/tiers/remote_cache.h"
#include "io/warm.h"

#define OBJECT_CAPSULE "feedline.object"

static PyObject *cache_folder(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    fl_cache_folder folder;
    if (!fl_cache_locate(FL_BLOCKS_KIND, &folder))
        Py_RETURN_NONE;
    return PyUnicode_DecodeFSDefault(folder.root);
}

static PyObject *cache_tiers(PyObject *module, PyObject *args) {
    (void)module;
    const char *list;
    if (!PyArg_ParseTuple(args, "O&", fl_py_to_optional_text, &list))
        return NULL;
    fl_tiers *tiers;
    fl_error error;
    if ((list ? fl_tiers_create(list, &tiers, &error) : fl_remote_cache_tiers(&tiers, &error)) !=
        FL_OK)
        return fl_py_raise(&error);
    PyObject *folders = PyList_New(tiers->count);
    for (int i = 0; folders && i < tiers->count; i++) {
        const fl_cache_folder *folder = &tiers->disks[i].account.folder;
        unsigned long long limit_bytes;
        WITHOUT_GIL(limit_bytes = fl_cache_limit(folder));
        PyObject *item = Py_BuildValue("NK", PyUnicode_DecodeFSDefault(folder->root), limit_bytes);
        if (!item || PyList_SetItem(folders, i, item) != 0)
            Py_CLEAR(folders);
    }
    PyObject *result = Py_BuildValue("KN", (unsigned long long)tiers->memory_bytes, folders);
    fl_tiers_release(tiers);
    return result;
}

static PyObject *cache_traffic(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    fl_tiers *tiers;
    fl_error error;
    if (fl_remote_cache_tiers(&tiers, &error) != FL_OK)
        return fl_py_raise(&error);
    unsigned long long downloaded = tiers->downloaded_bytes, unkept = tiers->unkept_bytes;
    fl_tiers_release(tiers);
    return Py_BuildValue("KK", downloaded, unkept);
}

static bool call_progress(void *callable, int64_t done_bytes) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(callable, "L", (long long)done_bytes);
    bool goes_on = result;
    Py_XDECREF(result);
    PyGILState_Release(state);
    return goes_on;
}

static PyObject *cache_warm(PyObject *module, PyObject *args) {
    (void)module;
    const char *uri;
    PyObject *progress;
    if (!PyArg_ParseTuple(args, "yO", &uri, &progress))
        return NULL;
    fl_warming done = {0};
    fl_error error;
    fl_status status;
    WITHOUT_GIL(status = fl_cache_warm(uri, call_progress, progress, &done, &error));
    if (status != FL_OK)
        return fl_py_raise(&error);
    return Py_BuildValue("LL", (long long)done.objects, (long long)done.total_bytes);
}

static PyObject *local_path(PyObject *module, PyObject *args) {
    (void)module;
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    char path[FL_LOCAL_PATH_BYTES];
    fl_error error;
    fl_status status;
    WITHOUT_GIL(status = fl_local_path(uri, path, &error));
    return status == FL_OK ? PyUnicode_DecodeFSDefault(path) : fl_py_raise(&error);
}

static void close_object(PyObject *capsule) {
    fl_object_close(PyCapsule_GetPointer(capsule, OBJECT_CAPSULE));
}

static PyObject *object_open(PyObject *module, PyObject *args) {
    (void)module;
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    fl_object *object;
    fl_error error;
    fl_status status;
    WITHOUT_GIL(status = fl_object_open(uri, &object, &error));
    if (status != FL_OK)
        return fl_py_raise(&error);
    unsigned long long size_bytes = fl_object_size(object);
    PyObject *capsule = PyCapsule_New(object, OBJECT_CAPSULE, close_object);
    if (!capsule)
        fl_object_close(object);
    return Py_BuildValue("NK", capsule, size_bytes);
}

static PyObject *object_read(PyObject *module, PyObject *args) {
    (void)module;
    PyObject *capsule;
    unsigned long long offset;
    Py_buffer into;
    if (!PyArg_ParseTuple(args, "OKw*", &capsule, &offset, &into))
        return NULL;
    fl_object *object = PyCapsule_GetPointer(capsule, OBJECT_CAPSULE);
    size_t read_bytes = 0;
    fl_error error;
    fl_status status = FL_OK;
    if (object)
        WITHOUT_GIL(status = fl_object_read(object, offset, into.buf, (size_t)into.len, &read_bytes,
                                            &error));
    PyBuffer_Release(&into);
    if (!object)
        return NULL;
    return status == FL_OK ? PyLong_FromSize_t(read_bytes) : fl_py_raise(&error);
}

PyMethodDef fl_py_cache_methods[] = {
    {"cache_folder", cache_folder, METH_NOARGS, NULL},
    {"cache_tiers", cache_tiers, METH_VARARGS, NULL},
    {"cache_traffic", cache_traffic, METH_NOARGS, NULL},
    {"cache_warm", cache_warm, METH_VARARGS, NULL},
    {"local_path", local_path, METH_VARARGS, NULL},
    {"object_open", object_open, METH_VARARGS, NULL},
    {"object_read", object_read, METH_VARARGS, NULL},
    {0},
};
