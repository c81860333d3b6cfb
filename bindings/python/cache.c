#include "binding.h"

#include "io/tiers/remote_cache.h"
#include "io/warm.h"

#define OBJECT_CAPSULE "feedline.object"

FL_PY_FUNCTION_OF_NOTHING(cache_folder) {
    fl_cache_folder folder;
    if (!fl_cache_locate(FL_BLOCKS_KIND, &folder))
        Py_RETURN_NONE;
    return PyUnicode_DecodeFSDefault(folder.root);
}

FL_PY_FUNCTION(cache_tiers) {
    const char *list;
    if (!PyArg_ParseTuple(args, "O&", fl_py_to_optional_text, &list))
        return NULL;
    fl_tiers *tiers;
    fl_error error;
    if ((list ? fl_tiers_create(list, &tiers, &error) : fl_remote_cache_tiers(&tiers, &error)) !=
        FL_OK)
        return fl_py_raise(&error);
    PyObject *folders = PyList_New(0);
    for (int i = 0; folders && i < tiers->count; i++) {
        const fl_cache_folder *folder = &tiers->disks[i].account.folder;
        unsigned long long limit_bytes;
        WITHOUT_GIL(limit_bytes = fl_cache_limit(folder));
        PyObject *root = PyUnicode_DecodeFSDefault(folder->root);
        folders = fl_py_append(folders, Py_BuildValue("NK", root, limit_bytes));
    }
    PyObject *result = Py_BuildValue("KN", (unsigned long long)tiers->memory_bytes, folders);
    fl_tiers_release(tiers);
    return result;
}

FL_PY_FUNCTION_OF_NOTHING(cache_traffic) {
    fl_tiers *tiers;
    fl_error error;
    if (fl_remote_cache_tiers(&tiers, &error) != FL_OK)
        return fl_py_raise(&error);
    unsigned long long downloaded = tiers->downloaded_bytes, unkept = tiers->unkept_bytes;
    fl_tiers_release(tiers);
    return Py_BuildValue("KK", downloaded, unkept);
}

FL_PY_FUNCTION_OF_NOTHING(cache_refusals) {
    return PyLong_FromUnsignedLongLong(fl_cache_refusals());
}

FL_PY_FUNCTION(cache_warm) {
    const char *uri;
    PyObject *progress;
    if (!PyArg_ParseTuple(args, "yO", &uri, &progress))
        return NULL;
    fl_warming done = {0};
    if (!SUCCEEDS_WITHOUT_GIL(fl_cache_warm, uri, fl_py_report_progress, progress, &done))
        return NULL;
    return Py_BuildValue("LL", (long long)done.objects, (long long)done.total_bytes);
}

FL_PY_FUNCTION(local_path) {
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    char path[FL_LOCAL_PATH_BYTES];
    return SUCCEEDS_WITHOUT_GIL(fl_local_path, uri, path) ? PyUnicode_DecodeFSDefault(path) : NULL;
}

FL_PY_CAPSULE(object, OBJECT_CAPSULE, fl_object_close)

FL_PY_FUNCTION(object_open) {
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    fl_object *object;
    if (!SUCCEEDS_WITHOUT_GIL(fl_object_open, uri, &object))
        return NULL;
    unsigned long long size_bytes = fl_object_size(object);
    return Py_BuildValue("NK", wrap_object(object), size_bytes);
}

FL_PY_FUNCTION(object_read) {
    PyObject *capsule;
    unsigned long long offset;
    Py_buffer into;
    if (!PyArg_ParseTuple(args, "OKw*", &capsule, &offset, &into))
        return NULL;
    fl_object *object = PyCapsule_GetPointer(capsule, OBJECT_CAPSULE);
    size_t read_bytes = 0;
    bool is_read = object && SUCCEEDS_WITHOUT_GIL(fl_object_read, object, offset, into.buf,
                                                  (size_t)into.len, &read_bytes);
    PyBuffer_Release(&into);
    return is_read ? PyLong_FromSize_t(read_bytes) : NULL;
}
