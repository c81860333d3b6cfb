#include "binding.h"

PyMethodDef fl_py_shards_methods[] = {
    {0},
};
