#include "binding.h"

static PyObject *ssd300_anchors(PyObject *module, PyObject *args) {
    (void)module, (void)args;
    PyObject *result = PyByteArray_FromStringAndSize(NULL, sizeof(float[FL_SSD300_ANCHORS][4]));
    if (result)
        fl_ssd300_anchors((float *)PyByteArray_AsString(result));
    return result;
}

PyMethodDef fl_py_detection_methods[] = {
    {"ssd300_anchors", ssd300_anchors, METH_NOARGS, NULL},
    {0},
};
