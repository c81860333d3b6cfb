#include "binding.h"

#include "engine/dataset.h"

static PyObject *image_folder(PyObject *module, PyObject *args) {
    (void)module;
    fl_folder_options options = FL_FOLDER_OPTIONS_INIT;
    const char *root;
    PyObject *classes, *result = NULL;
    if (!PyArg_ParseTuple(args, "yO", &root, &classes))
        return NULL;
    fl_arena arena = {0};
    options.progress = fl_py_check_signals;
    if (classes != Py_None)
        options.classes = fl_py_to_texts(classes, &options.class_count, &arena);
    if (!PyErr_Occurred())
        MAKE_DATASET(result, fl_dataset_image_folder, root, &options);
    fl_arena_free(&arena);
    return result;
}

static PyObject *manifest(PyObject *module, PyObject *args) {
    (void)module;
    fl_manifest_options options = FL_MANIFEST_OPTIONS_INIT;
    const char *file;
    PyObject *classes, *result = NULL;
    if (!PyArg_ParseTuple(args, "yyO&O&O", &file, &options.path_column, fl_py_to_optional_text,
                          &options.label_column, fl_py_to_optional_text, &options.root, &classes))
        return NULL;
    fl_arena arena = {0};
    options.progress = fl_py_check_signals;
    if (classes != Py_None)
        options.classes = fl_py_to_texts(classes, &options.class_count, &arena);
    if (!PyErr_Occurred())
        MAKE_DATASET(result, fl_dataset_manifest, file, &options);
    fl_arena_free(&arena);
    return result;
}

PyMethodDef fl_py_files_methods[] = {
    {"image_folder", image_folder, METH_VARARGS, NULL},
    {"manifest", manifest, METH_VARARGS, NULL},
    {0},
};
