#include "binding.h"

PyMethodDef fl_py_contract_methods[] = {
    {0},
};
