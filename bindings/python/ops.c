#include "binding.h"

#include "engine/dataset.h"

/* Each item is a name, and a tuple of floats or one of bytes. */
static bool read_arg(PyObject *item, fl_arg *arg, fl_arena *arena) {
    PyObject *values;
    *arg = (fl_arg){0};
    if (!PyArg_ParseTuple(item, "sO!", &arg->name, &PyTuple_Type, &values))
        return false;
    arg->count = (size_t)PyTuple_Size(values);
    if (arg->count == 0 || PyBytes_Check(PyTuple_GetItem(values, 0))) {
        arg->texts = fl_py_to_texts(values, &arg->count, arena);
        return arg->texts;
    }
    double *numbers = fl_arena_alloc(arena, arg->count, sizeof *numbers);
    if (!numbers)
        PyErr_NoMemory();
    for (size_t i = 0; numbers && i < arg->count; i++)
        numbers[i] = PyFloat_AsDouble(PyTuple_GetItem(values, (Py_ssize_t)i));
    arg->numbers = numbers;
    return !PyErr_Occurred();
}

static PyObject *check_op(const char *name, const fl_arg *args, size_t count) {
    fl_op *op;
    fl_error err;
    if (fl_op_create(name, args, count, &op, &err) != FL_OK)
        return fl_py_raise(&err);
    PyObject *label = fl_py_from_text(op->label);
    fl_op_release(op);
    return label;
}

/* With no dataset, it checks the arguments and gives the operation's label. */
static PyObject *map_op(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data = NULL;
    const char *name;
    PyObject *items, *result = NULL;
    if (!PyArg_ParseTuple(args, "sO!|O&", &name, &PyTuple_Type, &items, fl_py_to_dataset, &data))
        return NULL;
    fl_arena arena = {0};
    size_t count = (size_t)PyTuple_Size(items), read = 0;
    fl_arg *op_args = fl_arena_alloc(&arena, count, sizeof *op_args);
    if (!op_args)
        return PyErr_NoMemory();
    while (read < count &&
           read_arg(PyTuple_GetItem(items, (Py_ssize_t)read), &op_args[read], &arena))
        read++;
    if (read == count && data)
        MAKE_DATASET(result, fl_dataset_map, data, name, op_args, count);
    else if (read == count)
        result = check_op(name, op_args, count);
    fl_arena_free(&arena);
    return result;
}

PyMethodDef fl_py_ops_methods[] = {
    {"map_op", map_op, METH_VARARGS, NULL},
    {0},
};
