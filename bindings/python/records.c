#include "binding.h"

PyMethodDef fl_py_records_methods[] = {
    {0},
};
