/* The fl_loader_* functions, on capsules. The package makes sure that one thread calls at a time.
 */
#include "binding.h"

#include "base/launcher.h"
#include "base/thread.h"
#include "engine/loader.h"

#define LOADER_CAPSULE "feedline.loader"
#define PASS_CAPSULE "feedline.pass"

/* A wait comes back to Python this often, so that signal handlers run. */
static int64_t end_of_slice(void) {
    return fl_now_ns() + 50 * FL_NS_PER_MS;
}

static int to_loader(PyObject *capsule, void *loader) {
    *(fl_loader **)loader = PyCapsule_GetPointer(capsule, LOADER_CAPSULE);
    return *(fl_loader **)loader != NULL;
}

static int to_pass(PyObject *capsule, void *pass) {
    *(fl_pass **)pass = PyCapsule_GetPointer(capsule, PASS_CAPSULE);
    return *(fl_pass **)pass != NULL;
}

/* The threads may need the GIL to end. */
static void free_loader(PyObject *capsule) {
    fl_loader *loader = PyCapsule_GetPointer(capsule, LOADER_CAPSULE);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    WITHOUT_GIL(fl_loader_destroy(loader));
    PyErr_Restore(type, value, traceback);
}

static void free_pass(PyObject *capsule) {
    fl_free(PyCapsule_GetPointer(capsule, PASS_CAPSULE));
}

static PyObject *none_or_raise(fl_status status, const fl_error *err) {
    return status == FL_OK ? Py_NewRef(Py_None) : fl_py_raise(err);
}

static PyObject *create_loader(PyObject *module, PyObject *args) {
    (void)module;
    fl_dataset *data;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    unsigned long long seed;
    long long memory_limit_bytes, steps_per_epoch;
    int uneven, on_error;
    PyObject *lender;
    if (!PyArg_ParseTuple(args, "O&KiiLiiiiLdOO&", fl_py_to_dataset, &data, &seed, &options.threads,
                          &options.prefetch, &memory_limit_bytes, &options.rank,
                          &options.world_size, &uneven, &on_error, &steps_per_epoch,
                          &options.timeout_seconds, &lender, fl_py_to_contract, &options.contract))
        return NULL;
    options.seed = seed;
    options.memory_limit_bytes = memory_limit_bytes;
    options.steps_per_epoch = steps_per_epoch;
    options.uneven = (fl_uneven)uneven;
    options.on_error = (fl_on_error)on_error;
    fl_allocator allocator;
    if (lender != Py_None) {
        allocator = fl_py_allocator(lender);
        options.allocator = &allocator;
    }

    fl_loader *loader;
    fl_error err;
    if (fl_loader_create(data, &options, &loader, &err) != FL_OK)
        return fl_py_raise(&err);
    PyObject *capsule = PyCapsule_New(loader, LOADER_CAPSULE, free_loader);
    if (!capsule)
        fl_loader_destroy(loader);
    return capsule;
}

static PyObject *create_pass(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    fl_pass *pass = fl_alloc_zeroed(1, sizeof *pass);
    PyObject *capsule = pass ? PyCapsule_New(pass, PASS_CAPSULE, free_pass) : PyErr_NoMemory();
    if (!capsule)
        fl_free(pass);
    return capsule;
}

static PyObject *take(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_pass *pass;
    int only_peeks;
    if (!PyArg_ParseTuple(args, "O&O&p", to_loader, &loader, to_pass, &pass, &only_peeks))
        return NULL;
    fl_batch *batch;
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status = only_peeks ? fl_loader_peek(loader, pass, end_of_slice(), &batch, &err)
                                    : fl_loader_take(loader, pass, end_of_slice(), &batch, &err));
    return fl_py_take_batch(status, batch, &err);
}

static PyObject *deliver(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_pass *pass;
    int is_in_loop;
    if (!PyArg_ParseTuple(args, "O&O&p", to_loader, &loader, to_pass, &pass, &is_in_loop))
        return NULL;
    pass->is_in_loop = is_in_loop;
    fl_loader_deliver(loader, pass);
    Py_RETURN_NONE;
}

static PyObject *follow(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", to_loader, &loader, to_pass, &pass))
        return NULL;
    fl_loader_follow(loader, pass);
    Py_RETURN_NONE;
}

static PyObject *begin_inside(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_pass *pass, *outer;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_loader, &loader, to_pass, &pass, to_pass, &outer))
        return NULL;
    return PyBool_FromLong(fl_loader_begin_inside(loader, pass, outer));
}

static PyObject *next_epoch(PyObject *module, PyObject *capsule) {
    (void)module;
    fl_loader *loader;
    return to_loader(capsule, &loader) ? PyLong_FromLongLong(fl_loader_next_epoch(loader)) : NULL;
}

static PyObject *pass_progress(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", to_loader, &loader, to_pass, &pass))
        return NULL;
    bool is_over = fl_schedule_is_over(&fl_loader_supply(loader)->schedule, pass->at);
    return Py_BuildValue("LN", (long long)pass->at.epoch, PyBool_FromLong(pass->number && is_over));
}

static PyObject *stay_in_epoch(PyObject *module, PyObject *capsule) {
    (void)module;
    fl_loader *loader;
    if (!to_loader(capsule, &loader))
        return NULL;
    fl_loader_supply(loader)->reading.stays_in_epoch = true;
    Py_RETURN_NONE;
}

static PyObject *local_ranks(PyObject *module, PyObject *args) {
    (void)module;
    long world_size;
    if (!PyArg_ParseTuple(args, "l", &world_size))
        return NULL;
    if (world_size)
        fl_note_world_size(world_size);
    return PyLong_FromLong(fl_read_launch().local_ranks);
}

static PyObject *owner_of(PyObject *module, PyObject *capsule) {
    (void)module;
    fl_loader *loader;
    return to_loader(capsule, &loader) ? PyLong_FromVoidPtr(fl_loader_supply(loader)->pool) : NULL;
}

static PyObject *owner_of_thread(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromVoidPtr(fl_executor_pool_of_thread());
}

static PyObject *has_fillers(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", to_loader, &loader, to_pass, &pass))
        return NULL;
    return PyBool_FromLong(fl_schedule_has_fillers(&fl_loader_supply(loader)->schedule,
                                                   fl_loader_upcoming(loader, pass)));
}

static PyObject *look_ahead(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", to_loader, &loader, to_pass, &pass))
        return NULL;
    const fl_batch *batch;
    WITHOUT_GIL(batch = fl_loader_look_ahead(loader, pass));
    return batch ? fl_py_from_batch(batch) : Py_NewRef(Py_None);
}

static PyObject *wants_rows(PyObject *module, PyObject *capsule) {
    (void)module;
    fl_loader *loader;
    fl_error err;
    bool wants;
    if (!to_loader(capsule, &loader))
        return NULL;
    return fl_loader_wants_rows(loader, &wants, &err) == FL_OK ? PyBool_FromLong(wants)
                                                               : fl_py_raise(&err);
}

static PyObject *submit_rows(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    long long epoch, position;
    Py_buffer rows;
    if (!PyArg_ParseTuple(args, "O&LLy*", to_loader, &loader, &epoch, &position, &rows))
        return NULL;
    fl_error err;
    fl_status status = fl_loader_submit_rows(loader, epoch, position, rows.buf,
                                             rows.len / (Py_ssize_t)sizeof(int64_t), &err);
    PyBuffer_Release(&rows);
    return none_or_raise(status, &err);
}

static PyObject *take_rows(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    int waits;
    if (!PyArg_ParseTuple(args, "O&p", to_loader, &loader, &waits))
        return NULL;
    fl_batch *batch;
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status = fl_loader_take_rows(loader, waits ? end_of_slice() : 0, &batch, &err));
    return fl_py_take_batch(status, batch, &err);
}

static PyObject *call_without_gil(void (*function)(fl_loader *), PyObject *capsule) {
    fl_loader *loader;
    if (!to_loader(capsule, &loader))
        return NULL;
    WITHOUT_GIL(function(loader));
    Py_RETURN_NONE;
}

static PyObject *cancel(PyObject *module, PyObject *capsule) {
    (void)module;
    return call_without_gil(fl_loader_cancel, capsule);
}

static PyObject *stop(PyObject *module, PyObject *capsule) {
    (void)module;
    return call_without_gil(fl_loader_stop, capsule);
}

static PyObject *never_give_up(PyObject *module, PyObject *capsule) {
    (void)module;
    return call_without_gil(fl_loader_never_give_up, capsule);
}

static PyObject *swap_trace(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    Py_ssize_t most;
    if (!PyArg_ParseTuple(args, "O&n", to_loader, &loader, &most))
        return NULL;
    fl_trace trace = fl_supply_swap_trace(fl_loader_supply(loader), (size_t)most);
    PyObject *spans = PyBytes_FromStringAndSize((const char *)trace.spans,
                                                (Py_ssize_t)(trace.count * sizeof *trace.spans));
    fl_free(trace.spans);
    return spans;
}

static PyObject *progress(PyObject *module, PyObject *capsule) {
    (void)module;
    fl_loader *loader;
    if (!to_loader(capsule, &loader))
        return NULL;
    return Py_BuildValue("LLL", (long long)fl_loader_length(loader),
                         (long long)fl_loader_epoch(loader), (long long)fl_loader_step(loader));
}

static PyObject *set_epoch(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    long long epoch;
    fl_error err;
    if (!PyArg_ParseTuple(args, "O&L", to_loader, &loader, &epoch))
        return NULL;
    return none_or_raise(fl_loader_set_epoch(loader, epoch, &err), &err);
}

static PyObject *save_state(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    long long steps;
    if (!PyArg_ParseTuple(args, "O&L", to_loader, &loader, &steps))
        return NULL;
    size_t capacity =
        FL_STATE_CAPACITY + fl_loader_supply(loader)->data->part_count * FL_STREAM_STATE_CAPACITY;
    char *json = fl_alloc(capacity, 1);
    if (!json)
        return PyErr_NoMemory();
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status = fl_loader_save_state(loader, steps, json, capacity, &err));
    PyObject *result = PyErr_Occurred()  ? NULL
                       : status == FL_OK ? fl_py_from_text(json)
                                         : fl_py_raise(&err);
    fl_free(json);
    return result;
}

static PyObject *load_state(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    const char *json;
    fl_error err;
    if (!PyArg_ParseTuple(args, "O&s", to_loader, &loader, &json))
        return NULL;
    fl_status status;
    WITHOUT_GIL(status = fl_loader_load_state(loader, json, &err));
    return none_or_raise(status, &err);
}

static PyObject *replay(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    long long epoch, position;
    if (!PyArg_ParseTuple(args, "O&LL", to_loader, &loader, &epoch, &position))
        return NULL;
    fl_sample *sample;
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status = fl_loader_replay(loader, epoch, position, &sample, &err));
    return fl_py_take_sample(status, sample, &err);
}

static size_t write_stats(void *loader, char *text, size_t capacity) {
    return fl_loader_stats(loader, text, capacity);
}

static PyObject *stats(PyObject *module, PyObject *capsule) {
    (void)module;
    fl_loader *loader;
    return to_loader(capsule, &loader) ? fl_py_from_writer(write_stats, loader) : NULL;
}

PyMethodDef fl_py_loader_methods[] = {
    {"create_loader", create_loader, METH_VARARGS, NULL},
    {"create_pass", create_pass, METH_NOARGS, NULL},
    {"take", take, METH_VARARGS, NULL},
    {"deliver", deliver, METH_VARARGS, NULL},
    {"follow", follow, METH_VARARGS, NULL},
    {"begin_inside", begin_inside, METH_VARARGS, NULL},
    {"next_epoch", next_epoch, METH_O, NULL},
    {"pass_progress", pass_progress, METH_VARARGS, NULL},
    {"stay_in_epoch", stay_in_epoch, METH_O, NULL},
    {"local_ranks", local_ranks, METH_VARARGS, NULL},
    {"owner_of", owner_of, METH_O, NULL},
    {"owner_of_thread", owner_of_thread, METH_NOARGS, NULL},
    {"has_fillers", has_fillers, METH_VARARGS, NULL},
    {"look_ahead", look_ahead, METH_VARARGS, NULL},
    {"wants_rows", wants_rows, METH_O, NULL},
    {"submit_rows", submit_rows, METH_VARARGS, NULL},
    {"take_rows", take_rows, METH_VARARGS, NULL},
    {"cancel", cancel, METH_O, NULL},
    {"stop", stop, METH_O, NULL},
    {"never_give_up", never_give_up, METH_O, NULL},
    {"swap_trace", swap_trace, METH_VARARGS, NULL},
    {"progress", progress, METH_O, NULL},
    {"set_epoch", set_epoch, METH_VARARGS, NULL},
    {"save_state", save_state, METH_VARARGS, NULL},
    {"load_state", load_state, METH_VARARGS, NULL},
    {"replay", replay, METH_VARARGS, NULL},
    {"stats", stats, METH_O, NULL},
    {0},
};
