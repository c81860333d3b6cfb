#include "binding.h"

PyMethodDef fl_py_detection_methods[] = {
    {0},
};
