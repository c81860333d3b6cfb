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

FL_PY_CAPSULE(pass, PASS_CAPSULE, fl_free)

static PyObject *none_or_raise(fl_status status, const fl_error *err) {
    return status == FL_OK ? Py_NewRef(Py_None) : fl_py_raise(err);
}

FL_PY_FUNCTION(create_loader) {
    fl_dataset *data;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    unsigned long long seed;
    long long memory_limit_bytes, steps_per_epoch;
    int uneven, on_error, stays_in_epoch;
    PyObject *py_allocator;
    if (!PyArg_ParseTuple(args, "O&KiiLiiiiLdOO&p", fl_py_to_dataset, &data, &seed,
                          &options.threads, &options.prefetch, &memory_limit_bytes, &options.rank,
                          &options.world_size, &uneven, &on_error, &steps_per_epoch,
                          &options.timeout_seconds, &py_allocator, fl_py_to_contract,
                          &options.contract, &stays_in_epoch))
        return NULL;
    options.seed = seed;
    options.memory_limit_bytes = memory_limit_bytes;
    options.steps_per_epoch = steps_per_epoch;
    options.uneven = (fl_uneven)uneven;
    options.on_error = (fl_on_error)on_error;
    fl_allocator allocator;
    if (py_allocator != Py_None) {
        allocator = fl_py_allocator(py_allocator);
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

FL_PY_FUNCTION_OF_NOTHING(create_pass) {
    fl_pass *pass = fl_alloc_zeroed(1, sizeof *pass);
    return pass ? wrap_pass(pass) : PyErr_NoMemory();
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
FL_PY_FUNCTION(take) {
    fl_loader *loader;
    PyObject *capsule;
    fl_pass *pass = NULL;
    int only_peeks, waits;
    if (!PyArg_ParseTuple(args, "O&Opp", fl_py_to_loader, &loader, &capsule, &only_peeks, &waits) ||
        ((capsule != Py_None || only_peeks) && !to_pass(capsule, &pass)))
        return NULL;
    return fl_py_take(loader, pass, only_peeks, waits ? FL_INTERRUPT_POLL_NS : 0, fl_py_from_taken);
}

FL_PY_FUNCTION(deliver) {
    fl_loader *loader;
    fl_pass *pass;
    int is_in_loop;
    if (!PyArg_ParseTuple(args, "O&O&p", fl_py_to_loader, &loader, to_pass, &pass, &is_in_loop))
        return NULL;
    pass->is_in_loop = is_in_loop;
    fl_loader_deliver(loader, pass);
    Py_RETURN_NONE;
}

FL_PY_FUNCTION(follow) {
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", fl_py_to_loader, &loader, to_pass, &pass))
        return NULL;
    fl_loader_follow(loader, pass);
    Py_RETURN_NONE;
}

FL_PY_FUNCTION(begin_inside) {
    fl_loader *loader;
    fl_pass *pass, *outer;
    if (!PyArg_ParseTuple(args, "O&O&O&", fl_py_to_loader, &loader, to_pass, &pass, to_pass,
                          &outer))
        return NULL;
    return PyBool_FromLong(fl_loader_begin_inside(loader, pass, outer));
}

FL_PY_FUNCTION_OF_LOADER(next_epoch) {
    return PyLong_FromLongLong(fl_loader_next_epoch(loader));
}

FL_PY_FUNCTION(pass_progress) {
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", fl_py_to_loader, &loader, to_pass, &pass))
        return NULL;
    bool is_over = fl_schedule_is_over(&fl_loader_queue(loader)->source->schedule, pass->at);
    bool is_preview = pass->at.step - pass->start.step <= (pass->is_first && !pass->has_ended);
    return Py_BuildValue("LNN", (long long)pass->at.epoch, PyBool_FromLong(pass->number && is_over),
                         PyBool_FromLong(is_preview));
}

FL_PY_FUNCTION(local_ranks) {
    long world_size;
    if (!PyArg_ParseTuple(args, "l", &world_size))
        return NULL;
    if (world_size)
        fl_note_world_size(world_size);
    return PyLong_FromLong(fl_read_launch().local_ranks);
}

FL_PY_FUNCTION_OF_LOADER(owner_of) {
    return PyLong_FromVoidPtr(fl_loader_queue(loader)->pool);
}

FL_PY_FUNCTION_OF_NOTHING(owner_of_thread) {
    return PyLong_FromVoidPtr(fl_executor_pool_of_thread());
}

FL_PY_FUNCTION(has_fillers) {
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", fl_py_to_loader, &loader, to_pass, &pass))
        return NULL;
    return PyBool_FromLong(fl_schedule_has_fillers(&fl_loader_queue(loader)->source->schedule,
                                                   fl_loader_upcoming(loader, pass)));
}

FL_PY_FUNCTION(look_ahead) {
    fl_loader *loader;
    fl_pass *pass;
    if (!PyArg_ParseTuple(args, "O&O&", fl_py_to_loader, &loader, to_pass, &pass))
        return NULL;
    fl_batch *batch;
    WITHOUT_GIL(batch = fl_loader_look_ahead(loader, pass));
    return batch ? fl_py_from_taken(loader, batch) : PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

FL_PY_FUNCTION_OF_LOADER(wants_rows) {
    fl_error err;
    bool wants;
    return fl_prefetch_wants_job(fl_loader_queue(loader), &wants, &err) == FL_OK
               ? PyBool_FromLong(wants)
               : fl_py_raise(&err);
}

FL_PY_FUNCTION(submit_rows) {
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

FL_PY_FUNCTION_OF_LOADER(cancel) {
    WITHOUT_GIL(fl_prefetch_cancel(fl_loader_queue(loader)));
    Py_RETURN_NONE;
}

FL_PY_FUNCTION_OF_LOADER(stop) {
    WITHOUT_GIL(fl_prefetch_stop(fl_loader_queue(loader)));
    Py_RETURN_NONE;
}

FL_PY_FUNCTION_OF_LOADER(never_give_up) {
    fl_loader_never_give_up(loader);
    Py_RETURN_NONE;
}

FL_PY_FUNCTION(swap_trace) {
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

FL_PY_FUNCTION_OF_LOADER(progress) {
    return Py_BuildValue("LLL", (long long)fl_loader_length(loader),
                         (long long)fl_loader_epoch(loader), (long long)fl_loader_step(loader));
}

FL_PY_FUNCTION(set_epoch) {
    fl_loader *loader;
    long long epoch;
    fl_error err;
    if (!PyArg_ParseTuple(args, "O&L", fl_py_to_loader, &loader, &epoch))
        return NULL;
    return none_or_raise(fl_loader_set_epoch(loader, epoch, &err), &err);
}

FL_PY_FUNCTION(save_state) {
    fl_loader *loader;
    long long steps;
    if (!PyArg_ParseTuple(args, "O&L", fl_py_to_loader, &loader, &steps))
        return NULL;
    /* A derived stream has more numbers for each shard. */
    size_t capacity = FL_STATE_CAPACITY + fl_loader_queue(loader)->source->data->part_count * 2 *
                                              FL_STREAM_STATE_CAPACITY;
    char *json = fl_alloc(capacity, 1);
    if (!json)
        return PyErr_NoMemory();
    bool is_saved = SUCCEEDS_WITHOUT_GIL(fl_loader_save_state, loader, steps, json, capacity);
    PyObject *result = is_saved && !PyErr_Occurred() ? fl_py_from_text(json) : NULL;
    fl_free(json);
    return result;
}

FL_PY_FUNCTION(load_state) {
    fl_loader *loader;
    const char *json;
    if (!PyArg_ParseTuple(args, "O&s", fl_py_to_loader, &loader, &json))
        return NULL;
    return SUCCEEDS_WITHOUT_GIL(fl_loader_load_state, loader, json) ? Py_NewRef(Py_None) : NULL;
}

FL_PY_FUNCTION(replay) {
    fl_loader *loader;
    long long epoch, position;
    if (!PyArg_ParseTuple(args, "O&LL", fl_py_to_loader, &loader, &epoch, &position))
        return NULL;
    fl_sample *sample;
    return SUCCEEDS_WITHOUT_GIL(fl_loader_replay, loader, epoch, position, &sample)
               ? fl_py_take_sample(sample)
               : NULL;
}

static size_t write_stats(void *loader, char *text, size_t capacity) {
    return fl_loader_stats(loader, text, capacity);
}

FL_PY_FUNCTION_OF_LOADER(stats) {
    return fl_py_from_writer(write_stats, loader);
}
