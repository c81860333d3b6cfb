/* The fl_loader_* functions, on capsules. The package makes sure that one thread calls at a time.
 */
#include "binding.h"

#include "base/interrupt.h"
#include "base/launcher.h"
#include "engine/loader.h"

#define LOADER_CAPSULE "feedline.loader"
#define PASS_CAPSULE "feedline.pass"

int fl_py_to_loader(PyObject *capsule, void *loader) {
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

static PyObject *create_loader(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_dataset *data;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    unsigned long long seed;
    long long memory_limit_bytes, steps_per_epoch;
    int uneven, on_error, stays_in_epoch;
    PyObject *lender;
    if (!PyArg_ParseTuple(args, "O&KiiLiiiiLdOO&p", fl_py_to_dataset, &data, &seed,
                          &options.threads, &options.prefetch, &memory_limit_bytes, &options.rank,
                          &options.world_size, &uneven, &on_error, &steps_per_epoch,
                          &options.timeout_seconds, &lender, fl_py_to_contract, &options.contract,
                          &stays_in_epoch))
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
    fl_loader_queue(loader)->source->stays_in_epoch = stays_in_epoch;
    PyObject *capsule = PyCapsule_New(loader, LOADER_CAPSULE, free_loader);
    if (!capsule)
        fl_loader_destroy(loader);
    return capsule;
}

static PyObject *create_pass(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    fl_pass *pass = fl_alloc_zeroed(1, sizeof *pass);
    PyObject *capsule = pass ? PyCapsule_New(pass, PASS_CAPSULE, free_pass) : PyErr_NoMemory();
    if (!capsule)
        fl_free(pass);
    return capsule;
}

PyObject *fl_py_take(fl_loader *loader, fl_pass *pass, bool only_peeks, int64_t wait_ns,
                     PyObject *(*convert)(fl_loader *, fl_batch *)) {
    int64_t until_ns = wait_ns ? fl_now_ns() + wait_ns : 0;
    fl_batch *batch;
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status = only_peeks ? fl_loader_peek(loader, pass, until_ns, &batch, &err)
                                    : fl_loader_take(loader, pass, until_ns, &batch, &err));
    if (status == FL_END || status == FL_PENDING)
        return PyBool_FromLong(status == FL_PENDING);
    PyObject *result = status == FL_OK ? convert(loader, batch) : fl_py_raise(&err);
    fl_batch_release(batch);
    return result;
}

/* A wait comes back to Python now and then, so that signal handlers run. */
static PyObject *take(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    PyObject *capsule;
    fl_pass *pass = NULL;
    int only_peeks, waits;
    if (!PyArg_ParseTuple(args, "O&Opp", fl_py_to_loader, &loader, &capsule, &only_peeks, &waits) ||
        ((capsule != Py_None || only_peeks) && !to_pass(capsule, &pass)))
        return NULL;
    return fl_py_take(loader, pass, only_peeks, waits ? FL_INTERRUPT_POLL_NS : 0, fl_py_from_taken);
}

static PyObject *deliver(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    fl_pass *pass;
    int is_in_loop;
    if (!PyArg_ParseTuple(args, "O&O&p", fl_py_to_loader, &loader, to_pass, &pass, &is_in_loop))
        return NULL;
    pass->is_in_loop = is_in_loop;
    fl_loader_deliver(loader, pass);
    Py_RETURN_NONE;
}

static PyObject *follow(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", fl_py_to_loader, &loader, to_pass, &pass))
        return NULL;
    fl_loader_follow(loader, pass);
    Py_RETURN_NONE;
}

static PyObject *begin_inside(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    fl_pass *pass, *outer;
    if (!PyArg_ParseTuple(args, "O&O&O&", fl_py_to_loader, &loader, to_pass, &pass, to_pass,
                          &outer))
        return NULL;
    return PyBool_FromLong(fl_loader_begin_inside(loader, pass, outer));
}

static PyObject *next_epoch(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fl_loader *loader;
    return fl_py_to_loader(capsule, &loader) ? PyLong_FromLongLong(fl_loader_next_epoch(loader))
                                             : NULL;
}

static PyObject *pass_progress(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", fl_py_to_loader, &loader, to_pass, &pass))
        return NULL;
    bool is_over = fl_schedule_is_over(&fl_loader_queue(loader)->source->schedule, pass->at);
    bool is_preview = pass->at.step - pass->start.step <= (pass->is_first && !pass->has_ended);
    return Py_BuildValue("LNN", (long long)pass->at.epoch, PyBool_FromLong(pass->number && is_over),
                         PyBool_FromLong(is_preview));
}

static PyObject *local_ranks(PyObject *Py_UNUSED(module), PyObject *args) {
    long world_size;
    if (!PyArg_ParseTuple(args, "l", &world_size))
        return NULL;
    if (world_size)
        fl_note_world_size(world_size);
    return PyLong_FromLong(fl_read_launch().local_ranks);
}

static PyObject *owner_of(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fl_loader *loader;
    return fl_py_to_loader(capsule, &loader) ? PyLong_FromVoidPtr(fl_loader_queue(loader)->pool)
                                             : NULL;
}

static PyObject *owner_of_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args)) {
    return PyLong_FromVoidPtr(fl_executor_pool_of_thread());
}

static PyObject *has_fillers(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", fl_py_to_loader, &loader, to_pass, &pass))
        return NULL;
    return PyBool_FromLong(fl_schedule_has_fillers(&fl_loader_queue(loader)->source->schedule,
                                                   fl_loader_upcoming(loader, pass)));
}

static PyObject *look_ahead(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", fl_py_to_loader, &loader, to_pass, &pass))
        return NULL;
    fl_batch *batch;
    WITHOUT_GIL(batch = fl_loader_look_ahead(loader, pass));
    return batch ? fl_py_from_taken(loader, batch) : PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *wants_rows(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fl_loader *loader;
    fl_error err;
    bool wants;
    if (!fl_py_to_loader(capsule, &loader))
        return NULL;
    return fl_prefetch_wants_job(fl_loader_queue(loader), &wants, &err) == FL_OK
               ? PyBool_FromLong(wants)
               : fl_py_raise(&err);
}

static PyObject *submit_rows(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    long long epoch, position;
    Py_buffer rows;
    if (!PyArg_ParseTuple(args, "O&LLy*", fl_py_to_loader, &loader, &epoch, &position, &rows))
        return NULL;
    fl_error err;
    fl_status status = fl_loader_submit_rows(loader, epoch, position, rows.buf,
                                             rows.len / (Py_ssize_t)sizeof(int64_t), &err);
    PyBuffer_Release(&rows);
    return none_or_raise(status, &err);
}

static PyObject *call_on_queue(void (*function)(fl_prefetch_queue *), PyObject *capsule) {
    fl_loader *loader;
    if (!fl_py_to_loader(capsule, &loader))
        return NULL;
    WITHOUT_GIL(function(fl_loader_queue(loader)));
    Py_RETURN_NONE;
}

static PyObject *cancel(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return call_on_queue(fl_prefetch_cancel, capsule);
}

static PyObject *stop(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return call_on_queue(fl_prefetch_stop, capsule);
}

static PyObject *never_give_up(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fl_loader *loader;
    if (!fl_py_to_loader(capsule, &loader))
        return NULL;
    fl_loader_never_give_up(loader);
    Py_RETURN_NONE;
}

static PyObject *swap_trace(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    Py_ssize_t most;
    if (!PyArg_ParseTuple(args, "O&n", fl_py_to_loader, &loader, &most))
        return NULL;
    fl_trace trace = fl_prefetch_swap_trace(fl_loader_queue(loader), (size_t)most);
    PyObject *spans = PyBytes_FromStringAndSize((const char *)trace.spans,
                                                (Py_ssize_t)(trace.count * sizeof *trace.spans));
    fl_free(trace.spans);
    return spans;
}

static PyObject *progress(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fl_loader *loader;
    if (!fl_py_to_loader(capsule, &loader))
        return NULL;
    return Py_BuildValue("LLL", (long long)fl_loader_length(loader),
                         (long long)fl_loader_epoch(loader), (long long)fl_loader_step(loader));
}

static PyObject *set_epoch(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    long long epoch;
    fl_error err;
    if (!PyArg_ParseTuple(args, "O&L", fl_py_to_loader, &loader, &epoch))
        return NULL;
    return none_or_raise(fl_loader_set_epoch(loader, epoch, &err), &err);
}

static PyObject *save_state(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    long long steps;
    if (!PyArg_ParseTuple(args, "O&L", fl_py_to_loader, &loader, &steps))
        return NULL;
    size_t capacity = FL_STATE_CAPACITY +
                      fl_loader_queue(loader)->source->data->part_count * FL_STREAM_STATE_CAPACITY;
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

static PyObject *load_state(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    const char *json;
    fl_error err;
    if (!PyArg_ParseTuple(args, "O&s", fl_py_to_loader, &loader, &json))
        return NULL;
    fl_status status;
    WITHOUT_GIL(status = fl_loader_load_state(loader, json, &err));
    return none_or_raise(status, &err);
}

static PyObject *replay(PyObject *Py_UNUSED(module), PyObject *args) {
    fl_loader *loader;
    long long epoch, position;
    if (!PyArg_ParseTuple(args, "O&LL", fl_py_to_loader, &loader, &epoch, &position))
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

static PyObject *stats(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fl_loader *loader;
    return fl_py_to_loader(capsule, &loader) ? fl_py_from_writer(write_stats, loader) : NULL;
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
    {"local_ranks", local_ranks, METH_VARARGS, NULL},
    {"owner_of", owner_of, METH_O, NULL},
    {"owner_of_thread", owner_of_thread, METH_NOARGS, NULL},
    {"has_fillers", has_fillers, METH_VARARGS, NULL},
    {"look_ahead", look_ahead, METH_VARARGS, NULL},
    {"wants_rows", wants_rows, METH_O, NULL},
    {"submit_rows", submit_rows, METH_VARARGS, NULL},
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
