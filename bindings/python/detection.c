#include "binding.h"

#include "pipeline/dataset.h"

static PyObject *coco(PyObject *module, PyObject *args) {
    (void)module;
    fl_coco_options options = FL_COCO_OPTIONS_INIT;
    const char *images, *annotations;
    int masks;
    PyObject *classes, *result = NULL;
    if (!PyArg_ParseTuple(args, "yypiO", &images, &annotations, &masks, &options.first_label,
                          &classes))
        return NULL;
    fl_arena arena = {0};
    options.masks = masks;
    options.progress = fl_py_check_signals;
    options.class_count = classes == Py_True ? FL_OWN_CLASSES : 0;
    if (!PyBool_Check(classes))
        options.classes = fl_py_to_texts(classes, &options.class_count, &arena);
    if (!PyErr_Occurred())
        MAKE_DATASET(result, fl_dataset_coco, images, annotations, &options);
    fl_arena_free(&arena);
    return result;
}

static PyObject *ssd300_anchors(PyObject *module, PyObject *args) {
    (void)module, (void)args;
    PyObject *result = PyByteArray_FromStringAndSize(NULL, sizeof(float[FL_SSD300_ANCHORS][4]));
    if (result)
        fl_ssd300_anchors((float *)PyByteArray_AsString(result));
    return result;
}

PyMethodDef fl_py_detection_methods[] = {
    {"coco", coco, METH_VARARGS, NULL},
    {"ssd300_anchors", ssd300_anchors, METH_NOARGS, NULL},
    {0},
};
