#include "binding.h"

#include "pipeline/dataset.h"

/* The values are all floats or all bytes. */
static bool read_arg(const char *name, PyObject *values, fl_argument *arg, fl_arena *arena) {
    *arg = (fl_argument){
        .name = name, .type = FL_ARGUMENT_TEXTS, .count = (size_t)PyTuple_Size(values)};
    if (arg->count == 0 || PyBytes_Check(PyTuple_GetItem(values, 0))) {
        arg->values = fl_py_to_texts(values, &arg->count, arena);
        return arg->values;
    }
    double *numbers = fl_arena_alloc(arena, arg->count, sizeof *numbers);
    if (!numbers)
        PyErr_NoMemory();
    for (size_t i = 0; numbers && i < arg->count; i++)
        numbers[i] = PyFloat_AsDouble(PyTuple_GetItem(values, (Py_ssize_t)i));
    arg->values = numbers;
    arg->type = FL_ARGUMENT_NUMBERS;
    return !PyErr_Occurred();
}

static bool read_spec(const char *name, PyObject *items, fl_arguments *spec, fl_arena *arena);

/* Each is a name and its arguments. */
static bool read_held(PyObject *pairs, fl_argument *arg, fl_arena *arena) {
    size_t count = (size_t)PyTuple_Size(pairs);
    fl_arguments *held = fl_arena_alloc(arena, count, sizeof *held);
    if (!held) {
        PyErr_NoMemory();
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        const char *name;
        PyObject *items, *pair = PyTuple_GetItem(pairs, (Py_ssize_t)i);
        if (!PyArg_ParseTuple(pair, "sO!", &name, &PyTuple_Type, &items) ||
            !read_spec(name, items, &held[i], arena))
            return false;
    }
    *arg = (fl_argument){"ops", FL_ARGUMENT_GROUPS, count, held};
    return true;
}

/* The item with an empty name lists the operations that this one holds. */
static bool read_spec(const char *name, PyObject *items, fl_arguments *spec, fl_arena *arena) {
    Py_ssize_t count = PyTuple_Size(items);
    fl_argument *args = fl_arena_alloc(arena, (size_t)count, sizeof *args);
    if (!args) {
        PyErr_NoMemory();
        return false;
    }
    *spec = (fl_arguments){.name = name, .items = args};
    for (Py_ssize_t i = 0; i < count; i++) {
        const char *key;
        PyObject *values;
        if (!PyArg_ParseTuple(PyTuple_GetItem(items, i), "sO!", &key, &PyTuple_Type, &values) ||
            !(*key ? read_arg(key, values, &args[spec->count++], arena)
                   : read_held(values, &args[spec->count++], arena)))
            return false;
    }
    return true;
}

static PyObject *check_op(const fl_arguments *spec) {
    fl_op *op;
    fl_error err;
    if (fl_op_create(spec, &op, &err) != FL_OK)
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
    fl_arguments spec;
    bool is_read = read_spec(name, items, &spec, &arena);
    if (is_read && data)
        MAKE_DATASET(result, fl_dataset_map_typed, data, &spec);
    else if (is_read)
        result = check_op(&spec);
    fl_arena_free(&arena);
    return result;
}

PyMethodDef fl_py_ops_methods[] = {
    {"map_op", map_op, METH_VARARGS, NULL},
    {0},
};
