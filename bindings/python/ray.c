/* Both sides of feedline.ray. Jobs, costs and errors cross as the bytes of their structs, between
 * builds of one version. */
#include "binding.h"

#include "engine/gather.h"
#include "engine/loader.h"

#include <string.h>

typedef struct sent_job {
    fl_job job;
    int64_t order_variant;
} sent_job;

static bool read_struct(PyObject *bytes, void *out, size_t size_bytes) {
    char *data;
    Py_ssize_t size;
    if (!bytes || PyBytes_AsStringAndSize(bytes, &data, &size) < 0)
        return false;
    if ((size_t)size != size_bytes) {
        PyErr_SetString(PyExc_ValueError, "a worker has another build of Feedline");
        return false;
    }
    memcpy(out, data, size_bytes);
    return true;
}

/* ---- The receiving side: a Python object as a loader's executor ---- */

/* Its functions run on the consumer's thread, where an exception stays set for the caller. */
typedef struct ray_executor {
    fl_remote_executor base;
    PyObject *object;
    fl_job_source *source;
    long long workers;
    long long generation; /* a job of a new one drops all others, so cancelling cannot fail */
    PyObject *taken;      /* the batch that was taken last, as Python sees it; or NULL */
} ray_executor;

static fl_status submit_remotely(fl_remote_executor *base, const fl_job *job, fl_error *err) {
    ray_executor *self = (ray_executor *)base;
    fl_assignment *rows = fl_alloc((size_t)job->count, sizeof *rows);
    fl_status status =
        rows ? fl_table_assign(self->source, job, self->workers, rows, err) : fl_fail_memory(err);
    if (status == FL_OK) {
        sent_job sent = {*job, fl_table_order_variant(self->source)};
        PyGILState_STATE state = PyGILState_Ensure();
        PyObject *result =
            PyObject_CallMethod(self->object, "submit", "Ly#Ly#N", self->generation,
                                (const char *)&sent, (Py_ssize_t)sizeof sent, (long long)job->epoch,
                                (const char *)rows, (Py_ssize_t)((size_t)job->count * sizeof *rows),
                                PyBool_FromLong(self->source->data->collated_op_count > 0));
        status = result ? FL_OK : FL_ERR_CALLBACK;
        Py_XDECREF(result);
        PyGILState_Release(state);
    }
    fl_free(rows);
    return status;
}

static bool add_costs(PyObject *list, fl_costs *total) {
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++) {
        fl_costs part;
        if (!read_struct(PyList_GetItem(list, i), &part, sizeof part))
            return false;
        fl_counters_add(&total->counters, &part.counters);
        for (int bucket = 0; bucket < FL_LATENCY_BUCKETS; bucket++)
            total->read_latencies[bucket] += part.read_latencies[bucket];
        total->reads_in_flight += part.reads_in_flight;
    }
    return true;
}

static bool add_failures(PyObject *list, fl_failure **link) {
    for (Py_ssize_t i = 0; i < PyList_Size(list); i++, link = &(*link)->next) {
        if (!(*link = fl_alloc_zeroed(1, sizeof **link)))
            return PyErr_NoMemory();
        fl_error *error = &(*link)->error;
        if (!read_struct(PyList_GetItem(list, i), error, sizeof *error))
            return false;
        error->stage[sizeof error->stage - 1] = error->key[sizeof error->key - 1] = '\0';
        error->message[sizeof error->message - 1] = '\0';
    }
    return true;
}

/* The engine gets all but the fields, which stay in Python. */
static fl_status receive(ray_executor *self, PyObject *result, fl_batch **out, fl_error *err) {
    fl_batch *batch = fl_alloc_zeroed(1, sizeof *batch);
    if (!batch)
        return fl_fail_memory(err);
    PyObject *taken, *costs, *errors;
    long long epoch, size;
    if (!PyArg_ParseTuple(result, "OLLO!O!iii", &taken, &epoch, &size, &PyList_Type, &costs,
                          &PyList_Type, &errors, &batch->costs.ready_batches,
                          &batch->costs.prefetch, &batch->costs.threads) ||
        !add_costs(costs, &batch->costs) || !add_failures(errors, &batch->failures)) {
        fl_batch_release(batch);
        return FL_ERR_CALLBACK;
    }
    batch->epoch = epoch;
    batch->size = size;
    Py_XDECREF(self->taken);
    self->taken = Py_NewRef(taken);
    *out = batch;
    return FL_OK;
}

/* The method gives None for "not yet", and a text for a timeout. */
static fl_status take_remotely(fl_remote_executor *base, int64_t until_ns, fl_batch **out,
                               fl_error *err) {
    ray_executor *self = (ray_executor *)base;
    double seconds = until_ns ? (double)FL_MAX(until_ns - fl_now_ns(), 1) / 1e9 : 0;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(self->object, "take", "d", seconds);
    fl_status status = !result                   ? FL_ERR_CALLBACK
                       : result == Py_None       ? FL_PENDING
                       : PyUnicode_Check(result) ? FL_ERR_TIMEOUT
                                                 : receive(self, result, out, err);
    if (status == FL_ERR_TIMEOUT)
        PyErr_SetObject(PyExc_TimeoutError, result);
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

static void cancel_remotely(fl_remote_executor *base) {
    ((ray_executor *)base)->generation++;
}

static void close_executor(fl_remote_executor *base) {
    ray_executor *self = (ray_executor *)base;
    fl_py_release(self->object);
    if (self->taken)
        fl_py_release(self->taken);
    fl_free(self);
}

PyObject *fl_py_from_taken(fl_loader *loader, fl_batch *batch) {
    fl_prefetch_queue *queue = fl_loader_queue(loader);
    ray_executor *self = (ray_executor *)queue->remote;
    if (!self)
        return fl_py_from_batch(batch);
    PyObject *taken = self->taken;
    self->taken = queue->put_back ? Py_NewRef(taken) : NULL;
    return taken;
}

FL_PY_FUNCTION(use_executor) {
    fl_loader *loader;
    ray_executor made = {
        .base = {submit_remotely, take_remotely, cancel_remotely, close_executor, 0}};
    long long most_jobs;
    if (!PyArg_ParseTuple(args, "O&OLL", fl_py_to_loader, &loader, &made.object, &made.workers,
                          &most_jobs))
        return NULL;
    made.base.most_jobs = most_jobs;
    made.source = fl_loader_queue(loader)->source;
    ray_executor *executor = fl_clone(&made, 1, sizeof made);
    if (!executor)
        return PyErr_NoMemory();
    Py_INCREF(made.object);
    WITHOUT_GIL(fl_prefetch_set_remote(fl_loader_queue(loader), &executor->base));
    Py_RETURN_NONE;
}

/* ---- From parts to a batch ---- */

FL_PY_FUNCTION_OF_DATASET(can_finish) {
    return PyBool_FromLong(fl_gather_can_convert(data));
}

static int to_last_op(PyObject *capsule, void *out) {
    fl_dataset *data = NULL;
    if (capsule != Py_None && !fl_py_to_dataset(capsule, &data))
        return 0;
    const fl_plan *plan = data ? data->plans : NULL;
    *(const fl_op **)out = plan && plan->op_count ? plan->ops[plan->op_count - 1].op : NULL;
    return 1;
}

static bool gather_part(fl_batch *batch, fl_pool *pool, const fl_op *last, PyObject *pair) {
    PyObject *triple;
    Py_buffer places, view;
    fl_value part;
    if (!PyArg_ParseTuple(pair, "Oy*", &triple, &places))
        return false;
    bool is_done = fl_py_to_value(triple, &part, &view);
    if (is_done) {
        int64_t count = places.len / (Py_ssize_t)sizeof(int64_t);
        is_done = SUCCEEDS_WITHOUT_GIL(fl_gather, batch, pool, last, &part, places.buf, count);
        PyBuffer_Release(&view);
    }
    PyBuffer_Release(&places);
    return is_done;
}

FL_PY_FUNCTION(gather) {
    fl_loader *loader;
    const fl_op *last;
    long long size;
    PyObject *parts;
    if (!PyArg_ParseTuple(args, "O&O&LO!", fl_py_to_loader, &loader, to_last_op, &last, &size,
                          &PyTuple_Type, &parts))
        return NULL;
    fl_batch *batch = fl_alloc_zeroed(1, sizeof *batch);
    if (!batch)
        return PyErr_NoMemory();
    batch->size = size;
    bool is_done = true;
    for (Py_ssize_t i = 0; is_done && i < PyTuple_Size(parts); i++)
        is_done =
            gather_part(batch, fl_loader_queue(loader)->pool, last, PyTuple_GetItem(parts, i));
    PyObject *result = is_done ? fl_py_from_batch(batch) : NULL;
    fl_batch_release(batch);
    return result;
}

FL_PY_FUNCTION(keep_buffers) {
    fl_loader *loader;
    Py_ssize_t idle_bytes;
    if (!PyArg_ParseTuple(args, "O&n", fl_py_to_loader, &loader, &idle_bytes))
        return NULL;
    WITHOUT_GIL(fl_pool_keep(fl_loader_queue(loader)->pool, (size_t)idle_bytes));
    Py_RETURN_NONE;
}

/* ---- The worker's side ---- */

static fl_status submit_picks(fl_prefetch_queue *queue, sent_job *sent, const int64_t *picks,
                              int64_t count, fl_error *err) {
    fl_job *job = &sent->job;
    if (sent->order_variant != fl_table_order_variant(queue->source)) {
        fl_prefetch_stop(queue);
        FL_TRY(fl_table_set_order_variant(queue->source, sent->order_variant, err));
    }
    for (int64_t i = 0; i < count; i++)
        FL_TRY(fl_check_range("a sample's place", picks[i], i ? picks[i - 1] + 1 : 0,
                              job->count - 1, err));
    job->rows = NULL;
    job->records = NULL;
    job->picks = count ? picks : NULL;
    job->count = count ? count : job->count;
    return fl_prefetch_submit(queue, job, err);
}

FL_PY_FUNCTION(submit_job) {
    fl_loader *loader;
    PyObject *bytes;
    sent_job job;
    Py_buffer picks;
    if (!PyArg_ParseTuple(args, "O&Oy*", fl_py_to_loader, &loader, &bytes, &picks))
        return NULL;
    int64_t count = picks.len / (Py_ssize_t)sizeof(int64_t);
    bool is_done =
        read_struct(bytes, &job, sizeof job) &&
        SUCCEEDS_WITHOUT_GIL(submit_picks, fl_loader_queue(loader), &job, picks.buf, count);
    PyBuffer_Release(&picks);
    return is_done ? Py_NewRef(Py_None) : NULL;
}

/* What the stack held behind a text must not be sent. */
static void clear_tail(char *text, size_t capacity) {
    size_t length = strnlen(text, capacity);
    memset(text + length, 0, capacity - length);
}

static PyObject *from_failures(fl_failure *failure) {
    PyObject *list = PyList_New(0);
    for (; list && failure; failure = failure->next) {
        fl_error *error = &failure->error;
        clear_tail(error->stage, sizeof error->stage);
        clear_tail(error->key, sizeof error->key);
        clear_tail(error->message, sizeof error->message);
        PyObject *item = Py_BuildValue("L(LLL)y#", (long long)failure->index, (long long)error->id,
                                       (long long)error->epoch, (long long)error->position,
                                       (const char *)error, (Py_ssize_t)sizeof *error);
        list = fl_py_append(list, item);
    }
    return list;
}

static PyObject *from_part(fl_loader *Py_UNUSED(loader), fl_batch *batch) {
    PyObject *fields = fl_py_from_batch(batch);
    return fields ? Py_BuildValue("Ny#N", fields, (const char *)&batch->costs,
                                  (Py_ssize_t)sizeof batch->costs, from_failures(batch->failures))
                  : NULL;
}

FL_PY_FUNCTION(take_part) {
    fl_loader *loader;
    long long wait_ns;
    if (!PyArg_ParseTuple(args, "O&L", fl_py_to_loader, &loader, &wait_ns))
        return NULL;
    return fl_py_take(loader, NULL, false, wait_ns, from_part);
}
