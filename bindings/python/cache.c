#include "binding.h"

PyMethodDef fl_py_cache_methods[] = {
    {0},
};
