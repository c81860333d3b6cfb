/* Takes Arrow arrays out of the capsules that __arrow_c_array__ and __arrow_c_stream__ give. */
#include "binding.h"

#define CAPSULE "feedline.arrow"

/* As Arrow's C Stream Interface defines it. */
struct ArrowArrayStream {
    int (*get_schema)(struct ArrowArrayStream *, struct ArrowSchema *out);
    int (*get_next)(struct ArrowArrayStream *, struct ArrowArray *out);
    const char *(*get_last_error)(struct ArrowArrayStream *);
    void (*release)(struct ArrowArrayStream *);
    void *private_data;
};

typedef struct imported {
    fl_arrow_chunks chunks;
    struct ArrowSchema schema;
    struct ArrowArray *arrays;
    size_t capacity;
} imported;

static void free_imported(PyObject *capsule) {
    imported *self = PyCapsule_GetPointer(capsule, CAPSULE);
    for (size_t i = 0; i < self->chunks.count; i++)
        self->arrays[i].release(&self->arrays[i]);
    if (self->schema.release)
        self->schema.release(&self->schema);
    fl_free(self->arrays);
    fl_free(self);
}

static bool make_room(imported *self) {
    return fl_reserve(&self->arrays, &self->capacity, self->chunks.count + 1,
                      sizeof *self->arrays) ||
           PyErr_NoMemory();
}

static bool take_array(imported *self, PyObject *schema_capsule, PyObject *array_capsule) {
    struct ArrowSchema *schema = PyCapsule_GetPointer(schema_capsule, "arrow_schema");
    struct ArrowArray *array = schema ? PyCapsule_GetPointer(array_capsule, "arrow_array") : NULL;
    if (!array || !make_room(self))
        return false;
    if (!schema->release || !array->release)
        return PyErr_Format(PyExc_ValueError, "the Arrow array has been taken already");
    self->schema = *schema;
    self->arrays[self->chunks.count++] = *array;
    schema->release = NULL;
    array->release = NULL;
    return true;
}

static bool read_stream(imported *self, PyObject *capsule) {
    struct ArrowArrayStream *stream = PyCapsule_GetPointer(capsule, "arrow_array_stream");
    if (!stream || !stream->release)
        return PyErr_Format(PyExc_ValueError, "there is no Arrow stream, or it has been taken");
    int failure = stream->get_schema(stream, &self->schema);
    for (; !failure && make_room(self); self->chunks.count++) {
        struct ArrowArray *next = &self->arrays[self->chunks.count];
        WITHOUT_GIL(failure = stream->get_next(stream, next));
        if (failure)
            break;
        if (!next->release)
            return true;
    }
    const char *cause = failure ? stream->get_last_error(stream) : NULL;
    return failure && PyErr_Format(PyExc_OSError, "the Arrow stream failed: %s",
                                   cause ? cause : "it gave no cause");
}

FL_PY_FUNCTION(import_arrow) {
    PyObject *first, *array = NULL;
    if (!PyArg_ParseTuple(args, "O|O", &first, &array))
        return NULL;
    imported *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return PyErr_NoMemory();
    PyObject *owner = PyCapsule_New(self, CAPSULE, free_imported);
    if (!owner) {
        fl_free(self);
        return NULL;
    }
    if (!(array ? take_array(self, first, array) : read_stream(self, first))) {
        Py_DECREF(owner);
        return NULL;
    }
    self->chunks.schema = &self->schema;
    self->chunks.arrays = self->arrays;
    return Py_BuildValue("NN", owner, PyLong_FromVoidPtr(&self->chunks));
}
