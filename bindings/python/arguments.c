/* Makes any source, operation or derived dataset by its name. _core.pyi says which values an
 * argument may have. */
#include "binding.h"

#include "pipeline/dataset.h"

#include <string.h>

static const char *const kinds[] = {"source", "op", "method"}; /* by fl_registry_kind */

static void *allocate(fl_arena *arena, size_t count, size_t item_bytes) {
    void *memory = fl_arena_alloc(arena, count, item_bytes);
    return memory ? memory : PyErr_NoMemory();
}

static bool read_text(PyObject *item, const char **out, fl_arena *arena) {
    PyObject *bytes = PyBytes_Check(item)
                          ? Py_NewRef(item)
                          : PyUnicode_AsEncodedString(item, "utf-8", "surrogateescape");
    const char *text;
    if (bytes && PyArg_Parse(bytes, "y", &text) &&
        !(*out = fl_arena_copy(arena, text, strlen(text))))
        PyErr_NoMemory();
    Py_XDECREF(bytes);
    return !PyErr_Occurred();
}

/* The data stays valid for as long as the caller holds the object. */
static bool read_array(PyObject *item, fl_value *out) {
    Py_buffer view;
    if (PyObject_GetBuffer(item, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) < 0)
        return false;
    static const char letters[] = "?BbHhIiQqe fd"; /* by fl_dtype */
    const char *format = view.format + strspn(view.format, "@=<");
    int letter = *format == 'l' ? 'q' : *format == 'L' ? 'Q' : *format;
    const char *found = letter && !format[1] ? strchr(letters, letter) : NULL;
    int64_t shape[FL_MAX_DIMS];
    for (int i = 0; i < view.ndim && i < FL_MAX_DIMS; i++)
        shape[i] = view.shape[i];
    if (found && view.ndim <= FL_MAX_DIMS &&
        fl_dtype_bytes((fl_dtype)(found - letters)) == (size_t)view.itemsize)
        *out = fl_array_value((fl_dtype)(found - letters), view.ndim, shape, view.buf);
    else
        PyErr_Format(PyExc_TypeError, "an argument cannot be an array of '%s' with %d dimensions",
                     view.format, view.ndim);
    PyBuffer_Release(&view);
    return !PyErr_Occurred();
}

static void retain(void *object) {
    PyGILState_STATE state = PyGILState_Ensure();
    Py_INCREF((PyObject *)object);
    PyGILState_Release(state);
}

/* An argument's name says how C calls its object. */
static fl_callback to_callback(const char *name, PyObject *object) {
    static const struct {
        const char *name;
        void (*function)(void);
    } functions[] = {
        {"function", (void (*)(void))fl_py_run_function},
        {"filter", (void (*)(void))fl_py_run_filter},
    };
    fl_callback callback = {NULL, object, retain, fl_py_release};
    for (size_t i = 0; i < FL_COUNT(functions); i++)
        if (strcmp(name, functions[i].name) == 0)
            callback.function = functions[i].function;
    return callback;
}

static fl_argument_type type_of(PyObject *item) {
    if (PyUnicode_Check(item) || PyBytes_Check(item))
        return FL_ARGUMENT_TEXTS;
    if (PyDict_Check(item))
        return FL_ARGUMENT_GROUPS;
    if (PyObject_CheckBuffer(item) && PySequence_Check(item))
        return FL_ARGUMENT_ARRAY;
    if (!PyIndex_Check(item))
        return PyNumber_Check(item) ? FL_ARGUMENT_NUMBERS : FL_ARGUMENT_CALLBACK;
    int overflow = 0;
    PyLong_AsLongLongAndOverflow(item, &overflow);
    if (overflow > 0)
        PyLong_AsUnsignedLongLong(item);
    /* An integer past 64 bits goes as a double, so that its parameter's own check refuses it. */
    bool is_exact = overflow >= 0 && !PyErr_Occurred();
    PyErr_Clear();
    return !is_exact ? FL_ARGUMENT_NUMBERS : overflow ? FL_ARGUMENT_UNSIGNED : FL_ARGUMENT_INTEGERS;
}

static bool read_arguments(PyObject *dict, fl_arguments *out, fl_arena *arena);

static bool read_item(const fl_argument *argument, PyObject *item, void *out, fl_arena *arena) {
    if (argument->type == FL_ARGUMENT_TEXTS)
        return read_text(item, out, arena);
    if (argument->type == FL_ARGUMENT_ARRAY)
        return read_array(item, out);
    if (argument->type == FL_ARGUMENT_GROUPS)
        return read_arguments(item, out, arena);
    if (argument->type == FL_ARGUMENT_CALLBACK)
        *(fl_callback *)out = to_callback(argument->name, item);
    else if (argument->type == FL_ARGUMENT_NUMBERS)
        *(double *)out = PyFloat_AsDouble(item);
    else
        *(uint64_t *)out = PyLong_AsUnsignedLongLongMask(item);
    return !PyErr_Occurred();
}

static bool read_argument(PyObject *value, fl_argument *out, fl_arena *arena) {
    static const size_t item_bytes[] = {sizeof(int64_t),    sizeof(uint64_t), sizeof(double),
                                        sizeof(char *),     sizeof(fl_value), sizeof(fl_arguments),
                                        sizeof(fl_callback)};
    bool is_list = PyTuple_Check(value);
    Py_ssize_t count = is_list ? PyTuple_Size(value) : 1;
    fl_argument_type type = FL_ARGUMENT_TEXTS;
    for (Py_ssize_t i = 0; i < count; i++) {
        fl_argument_type own = type_of(is_list ? PyTuple_GetItem(value, i) : value);
        if (i && own != type && FL_MAX(own, type) > FL_ARGUMENT_NUMBERS)
            return PyErr_Format(PyExc_TypeError, "%s cannot be %R", out->name, value);
        type = i && own != type ? FL_ARGUMENT_NUMBERS : own;
    }
    char *values = allocate(arena, (size_t)count, item_bytes[type]);
    *out = (fl_argument){out->name, type, (size_t)count, values};
    for (Py_ssize_t i = 0; values && i < count; i++)
        if (!read_item(out, is_list ? PyTuple_GetItem(value, i) : value,
                       values + (size_t)i * item_bytes[type], arena))
            return false;
    return values;
}

/* The key "" holds the name. */
static bool read_arguments(PyObject *dict, fl_arguments *out, fl_arena *arena) {
    fl_argument *items = allocate(arena, (size_t)PyDict_Size(dict), sizeof *items);
    *out = (fl_arguments){.items = items};
    if (!items || Py_EnterRecursiveCall(" in an argument"))
        return false;
    PyObject *key, *value;
    for (Py_ssize_t at = 0; !PyErr_Occurred() && PyDict_Next(dict, &at, &key, &value);) {
        fl_argument *item = &items[out->count];
        if (value == Py_None || !read_text(key, &item->name, arena))
            continue;
        if (!*item->name)
            read_text(value, &out->name, arena);
        else
            out->count += read_argument(value, item, arena);
    }
    Py_LeaveRecursiveCall();
    return !PyErr_Occurred();
}

bool fl_py_report_progress(void *callable, int64_t rows) {
    PyGILState_STATE state = PyGILState_Ensure();
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && callable != Py_None)
        Py_XDECREF(PyObject_CallFunction(callable, "L", (long long)rows));
    bool goes_on = !PyErr_Occurred();
    PyGILState_Release(state);
    return goes_on;
}

FL_PY_FUNCTION(op_traits) {
    static const char *const effects[] = {"any",     "none",     "checks_size", "measures",
                                          "decodes", "reframes", "converts"}; /* by fl_effect */
    PyObject *dict, *name, *result = NULL;
    if (!PyArg_ParseTuple(args, "O!U", &PyDict_Type, &dict, &name))
        return NULL;
    fl_arena arena = {0};
    fl_arguments given;
    const char *field;
    fl_op *op = NULL;
    fl_error err;
    if (read_arguments(dict, &given, &arena) && read_text(name, &field, &arena))
        result =
            fl_op_create(&given, &op, &err) == FL_OK
                ? Py_BuildValue("Ns", fl_py_from_text(op->label), effects[fl_op_effect(op, field)])
                : fl_py_raise(&err);
    fl_op_release(op);
    fl_arena_free(&arena);
    return result;
}

FL_PY_FUNCTION(make) {
    const char *kind, *name;
    PyObject *dict, *handles, *progress = Py_None, *result = NULL;
    if (!PyArg_ParseTuple(args, "ssO!O!|O", &kind, &name, &PyDict_Type, &dict, &PyTuple_Type,
                          &handles, &progress))
        return NULL;
    fl_arena arena = {0};
    fl_arguments given;
    size_t count = (size_t)PyTuple_Size(handles);
    const fl_dataset **inputs = allocate(&arena, count, sizeof(fl_dataset *));
    bool is_read = inputs && read_arguments(dict, &given, &arena);
    for (size_t i = 0; is_read && i < count; i++)
        is_read = fl_py_to_dataset(PyTuple_GetItem(handles, (Py_ssize_t)i), &inputs[i]);
    given.name = name;
    fl_progress reports = {fl_py_report_progress, progress, 0};
    if (is_read && strcmp(kind, kinds[FL_REGISTRY_SOURCE]) == 0)
        result = MAKE_DATASET(fl_dataset_open, &given, reports.report, reports.user);
    else if (is_read && strcmp(kind, kinds[FL_REGISTRY_METHOD]) == 0)
        result = MAKE_DATASET(fl_dataset_call_method, inputs, count, &given, &reports);
    else if (is_read && count)
        result = MAKE_DATASET(fl_dataset_map_typed, inputs[0], &given);
    else if (is_read)
        PyErr_SetString(PyExc_ValueError, "an operation takes a dataset");
    fl_arena_free(&arena);
    return result;
}

FL_PY_FUNCTION_OF_NOTHING(registered) {
    PyObject *list = PyList_New(0);
    for (const fl_registered *entry = fl_registry_first(); list && entry; entry = entry->next) {
        PyObject *names = PyList_New(0), *suffixes = PyList_New(0);
        for (const fl_param *param = entry->parameters; param && param->name; param++)
            names = fl_py_append(names, fl_py_from_text(param->name));
        const fl_source_type *source = entry->kind == FL_REGISTRY_SOURCE ? entry->type : NULL;
        for (const char *const *each = source ? source->suffixes : NULL; each && *each; each++)
            suffixes = fl_py_append(suffixes, fl_py_from_text(*each));
        list = fl_py_append(
            list, Py_BuildValue("ssNN", kinds[entry->kind], entry->name, names, suffixes));
    }
    return list;
}

FL_PY_FUNCTION(load_plugin) {
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    return SUCCEEDS_WITHOUT_GIL(fl_plugin_load, path) ? Py_NewRef(Py_None) : NULL;
}
