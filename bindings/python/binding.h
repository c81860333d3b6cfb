/* The extension module feedline._core. It converts arguments and results, and has no logic.
 * python/feedline/_core.pyi describes what Python sees. */
#ifndef FL_BINDING_H
#define FL_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/arena.h"
#include "base/environment.h"
#include "data/batch.h"
#include "sources/iterable.h"

/* Runs a statement with the GIL released. Other threads may then write to os.environ. */
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        fl_environment_capture();                                                                  \
        bool used_snapshot = fl_environment_use_snapshot(true);                                    \
        PyThreadState *saved_thread = PyEval_SaveThread();                                         \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_thread);                                                        \
        fl_environment_use_snapshot(used_snapshot);                                                \
    } while (0)

/* Calls a function whose last argument is `err`, without the GIL. If it fails, this raises the
 * error and is false. */
#define SUCCEEDS_WITHOUT_GIL(function, ...)                                                        \
    ({                                                                                             \
        fl_error call_error;                                                                       \
        fl_status call_status;                                                                     \
        WITHOUT_GIL(call_status = function(__VA_ARGS__, &call_error));                             \
        call_status == FL_OK || fl_py_raise(&call_error);                                          \
    })

/* A function of the module. Each registers itself when the extension is loaded. */
typedef struct fl_py_function {
    PyMethodDef table[2];
    struct fl_py_function *next;
} fl_py_function;
extern fl_py_function *fl_py_functions;

#define FL_PY_DEFINE(name, flags, parameter)                                                       \
    static PyObject *py_##name(PyObject *, PyObject *);                                            \
    __attribute__((constructor)) static void register_##name(void) {                               \
        static fl_py_function entry = {.table = {{#name, py_##name, flags, NULL}}};                \
        entry.next = fl_py_functions;                                                              \
        fl_py_functions = &entry;                                                                  \
    }                                                                                              \
    static PyObject *py_##name(PyObject *Py_UNUSED(module), parameter)
#define FL_PY_DEFINE_ON_HANDLE(name, kind, parameter)                                              \
    static PyObject *name##_of_##kind(fl_##kind *);                                                \
    FL_PY_DEFINE(name, METH_O, PyObject *capsule) {                                                \
        fl_##kind *handle;                                                                         \
        return fl_py_to_##kind(capsule, &handle) ? name##_of_##kind(handle) : NULL;                \
    }                                                                                              \
    static PyObject *name##_of_##kind(parameter)

/* Each starts the definition of _core.name(). Its body gets the tuple `args`, nothing, one object,
 * the dataset `data` or the `loader`. */
#define FL_PY_FUNCTION(name) FL_PY_DEFINE(name, METH_VARARGS, PyObject *args)
#define FL_PY_FUNCTION_OF_NOTHING(name) FL_PY_DEFINE(name, METH_NOARGS, PyObject *Py_UNUSED(args))
#define FL_PY_FUNCTION_OF(name, object) FL_PY_DEFINE(name, METH_O, PyObject *(object))
#define FL_PY_FUNCTION_OF_DATASET(name) FL_PY_DEFINE_ON_HANDLE(name, dataset, fl_dataset *data)
#define FL_PY_FUNCTION_OF_LOADER(name) FL_PY_DEFINE_ON_HANDLE(name, loader, fl_loader *loader)

/* Defines wrap_kind(), which takes over an object and gives a capsule that will `release` it. */
#define FL_PY_CAPSULE(kind, capsule_name, release)                                                 \
    static void free_##kind##_capsule(PyObject *capsule) {                                         \
        release(PyCapsule_GetPointer(capsule, capsule_name));                                      \
    }                                                                                              \
    static PyObject *wrap_##kind(void *object) {                                                   \
        PyObject *capsule = PyCapsule_New(object, capsule_name, free_##kind##_capsule);            \
        if (!capsule)                                                                              \
            release(object);                                                                       \
        return capsule;                                                                            \
    }

/* module.c. Sets the exception for `err`, unless one is set already, and returns NULL. */
PyObject *fl_py_raise(const fl_error *err);
PyObject *fl_py_from_error(const fl_error *err);
/* Calls a function of the package. It takes over `args`, which may be NULL after a failure. */
PyObject *fl_py_call(const char *module, const char *function, PyObject *args);

/* threads.c. PyGILState_Ensure(), for running the user's code. */
PyGILState_STATE fl_py_enter(void);
/* Drops a reference, on any thread. */
void fl_py_release(void *object);

/* values.c */
int fl_py_add_buffer_type(PyObject *module);
PyObject *fl_py_from_text(const char *text);
/* The text that a function with snprintf's rule writes. */
PyObject *fl_py_from_writer(size_t (*write)(void *subject, char *text, size_t capacity),
                            void *subject);
/* Takes over `item`. If either is NULL, or it fails, it releases the list and returns NULL. */
PyObject *fl_py_append(PyObject *list, PyObject *item);
/* From this size on, a copy takes longer than handing the GIL to another thread. */
#define FL_PY_LARGE_BYTES ((size_t)256 << 10)
/* `copies` may be NULL. It takes over each of them that is not NULL, as that field's array. */
PyObject *fl_py_from_sample(const fl_sample *sample, void **copies);
/* Where an object has such a copy, which the caller may take back. Else NULL. */
void **fl_py_own_memory(PyObject *object);
PyObject *fl_py_from_fields(const fl_batch *batch);
PyObject *fl_py_from_batch(const fl_batch *batch);
/* Releases the sample. */
PyObject *fl_py_take_sample(fl_sample *sample);
/* Reads a type's name and a shape. */
bool fl_py_to_type(const char *name, PyObject *shape, fl_value *value);
/* Reads a (type, shape, buffer) triple. The caller releases `view`. */
bool fl_py_to_value(PyObject *triple, fl_value *value, Py_buffer *view);
/* A tuple of bytes as C strings, which live as long as the tuple and the arena. */
const char **fl_py_to_texts(PyObject *tuple, size_t *count, fl_arena *arena);

/* callbacks.c. Turns the pending exception into a status, with `usual` for an ordinary one. */
fl_status fl_py_fail_from_exception(fl_status usual, fl_error *err);
fl_status fl_py_run_function(void *callable, fl_sample *sample, const fl_step_context *context,
                             fl_error *err);
fl_status fl_py_run_filter(void *callable, const fl_sample *sample, const fl_step_context *context,
                           bool *keeps, fl_error *err);
struct fl_flat_results;
fl_status fl_py_run_flat_map(void *callable, fl_sample *sample, const fl_step_context *context,
                             struct fl_flat_results *results, fl_error *err);
/* Each call of `callable` gives a new iterator of bytes. */
fl_iterable fl_py_iterable(PyObject *callable);
void fl_py_install_callbacks(void);

/* datasets.c */
int fl_py_to_dataset(PyObject *capsule, void *dataset); /* for "O&" */
PyObject *fl_py_take_dataset(fl_dataset *data);
int fl_py_to_optional_text(PyObject *object, void *text); /* for "O&": bytes, or None as NULL */
int fl_py_to_address(PyObject *number, void *address);    /* for "O&" */

/* Calls a function whose last arguments are `out` and `err`, and gives its dataset. */
#define MAKE_DATASET(function, ...)                                                                \
    ({                                                                                             \
        fl_dataset *made;                                                                          \
        SUCCEEDS_WITHOUT_GIL(function, __VA_ARGS__, &made) ? fl_py_take_dataset(made) : NULL;      \
    })

/* arguments.c. An fl_progress_fn for a callable or None. An exception stays set, and stops the
 * work. */
bool fl_py_report_progress(void *callable, int64_t rows);

/* batch_functions.c. An fl_batch_fn, and the key of its result among a batch's fields. */
struct fl_batch_call;
fl_status fl_py_run_ahead(struct fl_batch_call *call, fl_error *err);
#define FL_PY_RESULT_KEY ""

/* contract.c */
int fl_py_to_contract(PyObject *capsule, void *contract); /* for "O&": None is NULL */

/* adapter.c. It calls the object's allocate() and release(), and keeps that until `done`. */
fl_allocator fl_py_allocator(PyObject *allocator);
/* The name of the capsule that open_entry_points() gives, which holds an fl_keyed. */
#define STORE_CAPSULE "feedline.entry_points"

/* loaders.c. The one wait for a batch: True for "not yet", False at the end, or what `convert`
 * makes of it. */
struct fl_pass;
PyObject *fl_py_take(fl_loader *loader, struct fl_pass *pass, bool only_peeks, int64_t wait_ns,
                     PyObject *(*convert)(fl_loader *, fl_batch *));
int fl_py_to_loader(PyObject *capsule, void *loader); /* for "O&" */

/* ray.c. As fl_py_from_batch(), for the batch that a loader gave last, wherever it was made. */
PyObject *fl_py_from_taken(fl_loader *loader, fl_batch *batch);

#endif
