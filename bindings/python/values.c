/* Values between C and Python. Bytes and text cross as themselves. An array crosses as the triple
 * (dtype's name, shape, buffer), an opaque value as ("object", (), bytes), and JSON as
 * ("json", (), bytes). A null, a list and a struct come to Python as None, a list and a dict.
 * What a function of a batch returned stays in Python, as ("python", (), the object). */
#include "binding.h"

#include <string.h>

/* Native memory, for as long as any array looks at it. */
typedef struct buffer_object {
    PyObject ob_base;
    fl_buffer *buffer; /* of a batch, or NULL if `data` is this object's own */
    void *data;
    size_t size_bytes;
} buffer_object;

static PyTypeObject *buffer_type;

static int get_buffer(PyObject *object, Py_buffer *view, int flags) {
    const buffer_object *self = (buffer_object *)object;
    return PyBuffer_FillInfo(view, object, self->data, (Py_ssize_t)self->size_bytes, 0, flags);
}

static void free_buffer(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    const buffer_object *self = (buffer_object *)object;
    fl_buffer_release(self->buffer);
    fl_free(self->buffer ? NULL : self->data);
    PyObject_Free(object);
    Py_DECREF((PyObject *)type);
}

int fl_py_add_buffer_type(PyObject *module) {
    static PyType_Slot slots[] = {{Py_bf_getbuffer, get_buffer}, {Py_tp_dealloc, free_buffer}, {0}};
    static PyType_Spec spec = {"feedline._core.Buffer", sizeof(buffer_object), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
    if (!buffer_type)
        buffer_type = (PyTypeObject *)PyType_FromSpec(&spec);
    return buffer_type ? PyModule_AddType(module, buffer_type) : -1;
}

/* It shares `buffer`, or with none, takes over `data`. */
static PyObject *wrap_memory(fl_buffer *buffer, void *data, size_t size_bytes) {
    buffer_object *self = PyObject_New(buffer_object, buffer_type);
    if (!self) {
        fl_free(buffer ? NULL : data);
        return NULL;
    }
    if (buffer)
        fl_ref(&buffer->refs);
    *self = (buffer_object){self->ob_base, buffer, data, size_bytes};
    return (PyObject *)self;
}

void **fl_py_own_memory(PyObject *object) {
    buffer_object *self = (buffer_object *)object;
    return Py_TYPE(object) == buffer_type && !self->buffer ? &self->data : NULL;
}

/* File names need not be UTF-8, and must come back as they were. */
static PyObject *decode_text(const char *text, size_t size_bytes) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)size_bytes, "surrogateescape");
}

PyObject *fl_py_from_text(const char *text) {
    return decode_text(text, strlen(text));
}

PyObject *fl_py_from_writer(size_t (*write)(void *subject, char *text, size_t capacity),
                            void *subject) {
    /* The text may grow from one call to the next. */
    for (size_t capacity = 4096;;) {
        char *text = fl_alloc(capacity, 1);
        if (!text)
            return PyErr_NoMemory();
        size_t length = write(subject, text, capacity);
        PyObject *result = length < capacity ? decode_text(text, length) : NULL;
        fl_free(text);
        if (length < capacity)
            return result;
        capacity = 2 * length;
    }
}

/* These take over `item`. On failure they release the container and return NULL. */
static PyObject *put_item(PyObject *dict, const char *name, PyObject *item) {
    PyObject *key = item ? fl_py_from_text(name) : NULL;
    if (!key || PyDict_SetItem(dict, key, item) < 0)
        Py_CLEAR(dict);
    Py_XDECREF(key);
    Py_XDECREF(item);
    return dict;
}

PyObject *fl_py_append(PyObject *list, PyObject *item) {
    if (!list || !item || PyList_Append(list, item) < 0)
        Py_CLEAR(list);
    Py_XDECREF(item);
    return list;
}

/* It takes over `memory`, which holds the array's data. */
static PyObject *from_array(const fl_value *value, PyObject *memory) {
    PyObject *shape = PyTuple_New(value->ndim);
    for (int32_t i = 0; shape && i < value->ndim; i++) {
        PyObject *side = PyLong_FromLongLong(value->shape[i]);
        if (!side || PyTuple_SetItem(shape, i, side) < 0)
            Py_CLEAR(shape);
    }
    return Py_BuildValue("sNN", fl_dtype_name(value->dtype), shape, memory);
}

/* An array is copied, unless it lies in `buffer`. */
static PyObject *from_value(const fl_value *value, fl_buffer *buffer) {
    const char *data = value->data;
    Py_ssize_t size = (Py_ssize_t)value->size_bytes;
    if (value->kind == FL_KIND_ARRAY)
        return from_array(value, buffer ? wrap_memory(buffer, buffer->data, value->size_bytes)
                                        : PyByteArray_FromStringAndSize(data, size));
    if (value->kind == FL_KIND_TEXT)
        return decode_text(data, value->size_bytes);
    if (value->kind == FL_KIND_BYTES)
        return PyBytes_FromStringAndSize(data, size);
    if (value->kind == FL_KIND_NULL)
        return Py_NewRef(Py_None);
    if (!fl_is_nested(value))
        return Py_BuildValue("s()N", fl_type_name(value).text,
                             PyBytes_FromStringAndSize(data, size));
    const fl_member *members = value->data;
    bool is_list = value->kind == FL_KIND_LIST;
    PyObject *all = is_list ? PyList_New(0) : PyDict_New();
    for (size_t i = 0; all && i < fl_member_count(value); i++) {
        PyObject *item = from_value(&members[i].value, NULL);
        all = is_list ? fl_py_append(all, item) : put_item(all, members[i].name, item);
    }
    return all;
}

/* No other thread can see the new object, so it is filled in without the GIL. */
static PyObject *from_large_bytes(const fl_value *value) {
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)value->size_bytes);
    char *data = bytes ? PyBytes_AsString(bytes) : NULL;
    if (data)
        WITHOUT_GIL(memcpy(data, value->data, value->size_bytes));
    return bytes;
}

PyObject *fl_py_from_sample(const fl_sample *sample, void **copies) {
    PyObject *dict = PyDict_New();
    for (size_t i = 0; i < sample->count; i++) {
        const fl_value *value = &sample->fields[i].value;
        void *copy = copies ? copies[i] : NULL;
        bool is_large_bytes =
            value->kind == FL_KIND_BYTES && value->size_bytes >= FL_PY_LARGE_BYTES;
        if (!dict)
            fl_free(copy);
        else
            dict = put_item(dict, sample->fields[i].name,
                            copy ? from_array(value, wrap_memory(NULL, copy, value->size_bytes))
                            : is_large_bytes ? from_large_bytes(value)
                                             : from_value(value, NULL));
    }
    fl_value id = fl_array_value(FL_INT64, 0, NULL, &sample->id);
    return dict ? put_item(dict, "__id__", from_value(&id, NULL)) : NULL;
}

PyObject *fl_py_take_sample(fl_sample *sample) {
    PyObject *result = fl_py_from_sample(sample, NULL);
    fl_sample_release(sample);
    return result;
}

static PyObject *from_batch_field(const fl_batch_field *field, int64_t size) {
    if (field->original)
        return Py_NewRef(field->original);
    if (field->buffer)
        return from_value(&field->array, field->buffer);
    PyObject *list = PyList_New(0);
    for (int64_t i = 0; list && i < size; i++)
        list = fl_py_append(
            list, from_value(&field->items[i], field->is_borrowed ? NULL : field->item_buffers[i]));
    return list;
}

PyObject *fl_py_from_fields(const fl_batch *batch) {
    PyObject *dict = PyDict_New();
    /* A result stands for all fields, but the loader still reads those that it added. */
    for (size_t i = 0; dict && i < batch->count; i++)
        if (!batch->result || strncmp(batch->fields[i].name, "__", 2) == 0)
            dict = put_item(dict, batch->fields[i].name,
                            from_batch_field(&batch->fields[i], batch->size));
    return dict && batch->result ? put_item(dict, FL_PY_RESULT_KEY, Py_NewRef(batch->result))
                                 : dict;
}

PyObject *fl_py_from_batch(const fl_batch *batch) {
    PyObject *dict = fl_py_from_fields(batch);
    if (!dict)
        return NULL;
    PyObject *failures = PyList_New(0);
    for (const fl_failure *each = batch->failures; failures && each; each = each->next)
        failures = fl_py_append(failures, fl_py_from_error(&each->error));
    return Py_BuildValue("NLLN", dict, (long long)batch->epoch, (long long)batch->position,
                         failures);
}

bool fl_py_to_type(const char *name, PyObject *shape, fl_value *value) {
    static const char *const kinds[] = {
        [FL_KIND_BYTES] = "bytes", "text", "object", [FL_KIND_ARROW] = "arrow"};
    int64_t sides[FL_MAX_DIMS] = {0};
    Py_ssize_t ndim = PyTuple_Size(shape);
    for (Py_ssize_t i = 0; i < ndim && i < FL_MAX_DIMS; i++)
        sides[i] = PyLong_AsLongLong(PyTuple_GetItem(shape, i));
    if (PyErr_Occurred())
        return false;
    for (int dtype = FL_BOOL; dtype <= FL_FLOAT64 && ndim <= FL_MAX_DIMS; dtype++) {
        if (strcmp(name, fl_dtype_name((fl_dtype)dtype)) == 0) {
            *value = fl_array_value((fl_dtype)dtype, (int32_t)ndim, sides, NULL);
            return true;
        }
    }
    for (int kind = FL_KIND_BYTES; kind <= FL_KIND_ARROW; kind++) {
        if (kinds[kind] && strcmp(name, kinds[kind]) == 0) {
            *value = fl_bytes_value((fl_kind)kind, NULL, 0);
            value->shape[0] = sides[0];
            return true;
        }
    }
    PyErr_Format(PyExc_TypeError, "a field cannot be an array of %s with %zd dimensions", name,
                 ndim);
    return false;
}

bool fl_py_to_value(PyObject *triple, fl_value *value, Py_buffer *view) {
    const char *name;
    PyObject *shape;
    if (!PyArg_ParseTuple(triple, "sOy*", &name, &shape, view))
        return false;
    if (!fl_py_to_type(name, shape, value)) {
        PyBuffer_Release(view);
        return false;
    }
    value->data = view->buf;
    value->size_bytes = (size_t)view->len;
    return true;
}

const char **fl_py_to_texts(PyObject *tuple, size_t *count, fl_arena *arena) {
    Py_ssize_t size = PyTuple_Size(tuple);
    if (size < 0)
        return NULL;
    const char **texts = fl_arena_alloc(arena, (size_t)size, sizeof *texts);
    if (!texts)
        PyErr_NoMemory();
    for (Py_ssize_t i = 0; texts && i < size; i++)
        if (!PyArg_Parse(PyTuple_GetItem(tuple, i), "y", &texts[i]))
            return NULL;
    *count = (size_t)size;
    return texts;
}
