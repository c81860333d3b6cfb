#include "binding.h"

PyMethodDef fl_py_text_methods[] = {
    {0},
};
