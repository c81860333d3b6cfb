#include "binding.h"

#include "storage/cache_folder.h"

static PyObject *cache_folder(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    fl_cache_folder folder;
    if (!fl_cache_locate((fl_cache_kind){"", 0}, &folder))
        Py_RETURN_NONE;
    return PyUnicode_DecodeFSDefault(folder.root);
}

PyMethodDef fl_py_cache_methods[] = {
    {"cache_folder", cache_folder, METH_NOARGS, NULL},
    {0},
};
