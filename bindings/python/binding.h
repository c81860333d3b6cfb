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
/* Releases the sample, or raises `err` if the status is a failure. */
PyObject *fl_py_take_sample(fl_status status, fl_sample *sample, const fl_error *err);
/* Reads a type's name and a shape. */
bool fl_py_to_type(const char *name, PyObject *shape, fl_value *value);
/* Reads a (type, shape, buffer) triple. The caller releases `view`. */
bool fl_py_to_value(PyObject *triple, fl_value *value, Py_buffer *view);
/* A tuple of bytes as C strings, which live as long as the tuple and the arena. */
const char **fl_py_to_texts(PyObject *tuple, size_t *count, fl_arena *arena);

/* callbacks.c */
fl_status fl_py_run_step(void *callable, fl_sample *sample, const fl_step_context *context,
                         fl_error *err);
fl_status fl_py_run_filter(void *callable, const fl_sample *sample, const fl_step_context *context,
                           bool *keeps, fl_error *err);
/* Each call of `callable` gives a new iterator of bytes. */
fl_iterable fl_py_iterable(PyObject *callable);
bool fl_py_check_signals(void *user, int64_t rows);
void fl_py_install_callbacks(void);

/* datasets.c */
int fl_py_to_dataset(PyObject *capsule, void *dataset); /* for "O&" */
PyObject *fl_py_take_dataset(fl_status status, fl_dataset *data, const fl_error *err);
int fl_py_to_optional_text(PyObject *object, void *text); /* for "O&": bytes, or None as NULL */

/* Calls a function whose last arguments are `out` and `err`, and sets `result`. */
#define MAKE_DATASET(result, function, ...)                                                        \
    do {                                                                                           \
        fl_dataset *made;                                                                          \
        fl_error error;                                                                            \
        fl_status made_status;                                                                     \
        WITHOUT_GIL(made_status = function(__VA_ARGS__, &made, &error));                           \
        (result) = fl_py_take_dataset(made_status, made, &error);                                  \
    } while (0)

/* arguments.c. An fl_progress_fn for a callable or None. An exception stays set, and stops the
 * work. */
bool fl_py_report_progress(void *callable, int64_t rows);
extern PyMethodDef fl_py_argument_methods[];

/* batch_functions.c. An fl_batch_fn, and the key of its result among a batch's fields. */
struct fl_batch_call;
fl_status fl_py_run_ahead(struct fl_batch_call *call, fl_error *err);
#define FL_PY_RESULT_KEY ""
extern PyMethodDef fl_py_batch_methods[];

/* arrow.c */
extern PyMethodDef fl_py_arrow_methods[];

/* pixels.c */
extern PyMethodDef fl_py_pixel_methods[];

/* deferred.c */
extern PyMethodDef fl_py_deferred_methods[];

/* probe.c */
extern PyMethodDef fl_py_probe_methods[];

/* contract.c */
int fl_py_to_contract(PyObject *capsule, void *contract); /* for "O&": None is NULL */

/* Each file's functions, which python/feedline/_stubs describes. */
extern PyMethodDef fl_py_dataset_methods[], fl_py_row_methods[], fl_py_loader_methods[],
    fl_py_files_methods[], fl_py_cache_methods[], fl_py_shards_methods[], fl_py_text_methods[],
    fl_py_contract_methods[];

/* adapter.c. The allocator calls the object's allocate() and release(), and keeps it until `done`.
 */
fl_allocator fl_py_allocator(PyObject *lender);
extern PyMethodDef fl_py_adapter_methods[];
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
extern PyMethodDef fl_py_ray_methods[];

#endif
