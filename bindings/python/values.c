/* Values between C and Python. Bytes and text cross as themselves. An array crosses as the triple
 * (dtype's name, shape, buffer), an opaque value as ("object", (), bytes), and JSON as
 * ("json", (), bytes). */
#include "binding.h"

#include <string.h>

/* Keeps a batch's buffer out of the pool for as long as any array looks at it. */
typedef struct buffer_object {
    PyObject ob_base;
    fl_buffer *buffer;
    size_t size_bytes;
} buffer_object;

static PyTypeObject *buffer_type;

static int get_buffer(PyObject *object, Py_buffer *view, int flags) {
    const buffer_object *self = (buffer_object *)object;
    return PyBuffer_FillInfo(view, object, self->buffer->data, (Py_ssize_t)self->size_bytes, 0,
                             flags);
}

static void free_buffer(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    fl_buffer_release(((buffer_object *)object)->buffer);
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

static PyObject *share_buffer(fl_buffer *buffer, size_t size_bytes) {
    buffer_object *self = PyObject_New(buffer_object, buffer_type);
    if (self) {
        fl_ref(&buffer->refs);
        self->buffer = buffer;
        self->size_bytes = size_bytes;
    }
    return (PyObject *)self;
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

/* An array is copied, unless it lies in `buffer`. */
static PyObject *from_value(const fl_value *value, fl_buffer *buffer) {
    const char *data = value->data;
    Py_ssize_t size = (Py_ssize_t)value->size_bytes;
    if (value->kind == FL_KIND_TEXT)
        return decode_text(data, value->size_bytes);
    if (value->kind == FL_KIND_BYTES)
        return PyBytes_FromStringAndSize(data, size);
    if (value->kind != FL_KIND_ARRAY)
        return Py_BuildValue("s()N", fl_type_name(value).text,
                             PyBytes_FromStringAndSize(data, size));

    PyObject *shape = PyTuple_New(value->ndim);
    for (int32_t i = 0; shape && i < value->ndim; i++) {
        PyObject *side = PyLong_FromLongLong(value->shape[i]);
        if (!side || PyTuple_SetItem(shape, i, side) < 0)
            Py_CLEAR(shape);
    }
    if (!shape)
        return NULL;
    return Py_BuildValue("sNN", fl_dtype_name(value->dtype), shape,
                         buffer ? share_buffer(buffer, value->size_bytes)
                                : PyByteArray_FromStringAndSize(data, size));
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

PyObject *fl_py_from_sample(const fl_sample *sample) {
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < fl_sample_field_count(sample); i++) {
        const char *name = fl_sample_field_name(sample, i);
        dict = put_item(dict, name, from_value(fl_sample_get(sample, name), NULL));
    }
    int64_t id = fl_sample_id(sample);
    fl_value id_value = fl_array_value(FL_INT64, 0, NULL, &id);
    return dict ? put_item(dict, "__id__", from_value(&id_value, NULL)) : NULL;
}

PyObject *fl_py_take_sample(fl_status status, fl_sample *sample, const fl_error *err) {
    PyObject *result = status == FL_OK ? fl_py_from_sample(sample) : fl_py_raise(err);
    fl_sample_release(sample);
    return result;
}

static PyObject *from_batch_field(const fl_batch_field *field, int64_t size) {
    if (field->buffer)
        return from_value(&field->array, field->buffer);
    PyObject *list = PyList_New(0);
    for (int64_t i = 0; list && i < size; i++)
        list = fl_py_append(list, from_value(&field->items[i], field->item_buffers[i]));
    return list;
}

PyObject *fl_py_from_batch(const fl_batch *batch) {
    PyObject *dict = PyDict_New();
    for (size_t i = 0; dict && i < batch->count; i++)
        dict =
            put_item(dict, batch->fields[i].name, from_batch_field(&batch->fields[i], batch->size));
    if (!dict)
        return NULL;
    PyObject *failures = PyList_New(0);
    for (const fl_failure *each = batch->failures; failures && each; each = each->next)
        failures = fl_py_append(failures, fl_py_from_error(&each->error));
    return Py_BuildValue("NLLN", dict, (long long)batch->epoch, (long long)batch->position,
                         failures);
}

bool fl_py_to_type(const char *name, PyObject *shape, fl_value *value) {
    static const char *const kinds[] = {"", "bytes", "text", "object"};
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
    for (int kind = FL_KIND_BYTES; kind <= FL_KIND_OPAQUE; kind++) {
        if (strcmp(name, kinds[kind]) == 0) {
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
