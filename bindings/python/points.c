/* Batches that are made in another process, at points of the schedule: both sides of feedline.ray.
 * Costs and errors cross as the bytes of their structs, between builds of one version. */
#include "binding.h"

#include "engine/loader.h"
#include "engine/setup.h"
#include "engine/spread.h"
#include "engine/stats.h"

#include <string.h>

#define SPREAD_CAPSULE "feedline.spread"
#define TALLY_CAPSULE "feedline.tally"

static int unwrap(PyObject *capsule, const char *name, void *out) {
    return (*(void **)out = PyCapsule_GetPointer(capsule, name)) != NULL;
}

static int to_loader(PyObject *capsule, void *out) {
    return unwrap(capsule, "feedline.loader", out);
}

static int to_pass(PyObject *capsule, void *out) {
    return unwrap(capsule, "feedline.pass", out);
}

static int to_spread(PyObject *capsule, void *out) {
    return unwrap(capsule, SPREAD_CAPSULE, out);
}

static int to_tally(PyObject *capsule, void *out) {
    return unwrap(capsule, TALLY_CAPSULE, out);
}

static int to_point(PyObject *tuple, void *out) {
    long long epoch, step, position, origin;
    if (!PyArg_ParseTuple(tuple, "LLLL", &epoch, &step, &position, &origin))
        return 0;
    *(fl_cursor *)out = (fl_cursor){epoch, step, position, origin, false};
    return 1;
}

static PyObject *from_point(fl_cursor at) {
    return Py_BuildValue("LLLL", (long long)at.epoch, (long long)at.step, (long long)at.position,
                         (long long)at.origin);
}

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

/* What a loaded state may have changed of the order, which each worker must then follow: its lanes,
 * or for an order with none, 1 if it is the version that mixes groups. */
static int64_t lanes_of(const fl_dataset *data) {
    return fl_order_mixes_groups(data->order) ? 1 : data->order ? data->order->lanes : 0;
}

/* ---- The order, on the receiving side ---- */

static void free_spread(PyObject *capsule) {
    fl_spread *spread = PyCapsule_GetPointer(capsule, SPREAD_CAPSULE);
    fl_spread_free(spread);
    fl_free(spread);
}

static PyObject *create_spread(PyObject *module, PyObject *capsule) {
    (void)module;
    fl_loader *loader;
    if (!to_loader(capsule, &loader))
        return NULL;
    fl_spread *spread = fl_alloc(1, sizeof *spread);
    if (!spread)
        return PyErr_NoMemory();
    PyObject *made = PyCapsule_New(spread, SPREAD_CAPSULE, free_spread);
    if (!made) {
        fl_free(spread);
        return NULL;
    }
    fl_spread_init(spread, fl_loader_supply(loader));
    return Py_BuildValue("NLN", made, (long long)lanes_of(spread->data),
                         PyBool_FromLong(!spread->data->batch_step_count));
}

static PyObject *seat_batch(PyObject *module, PyObject *args) {
    (void)module;
    fl_spread *spread;
    fl_cursor at, next;
    long long seats;
    if (!PyArg_ParseTuple(args, "O&O&L", to_spread, &spread, to_point, &at, &seats))
        return NULL;
    fl_job job;
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status = fl_spread_job(spread, at, &job, &next, &err));
    if (status != FL_OK)
        return status == FL_END ? Py_NewRef(Py_None) : fl_py_raise(&err);
    fl_seating *seatings = fl_alloc((size_t)job.count, sizeof *seatings);
    if (!seatings)
        return PyErr_NoMemory();
    WITHOUT_GIL(status = fl_spread_seat(spread, &job, seats, seatings, &err));
    PyObject *result =
        status != FL_OK ? fl_py_raise(&err)
                        : Py_BuildValue("y#N", (const char *)seatings,
                                        (Py_ssize_t)((size_t)job.count * sizeof *seatings),
                                        from_point(fl_schedule_going_on(&spread->schedule, next)));
    fl_free(seatings);
    return result;
}

/* ---- Passes and counters ---- */

/* What was delivered, and the workers' counters for it. */
typedef struct remote_tally {
    fl_stats stats;
    fl_counters counters;
} remote_tally;

static void free_tally(PyObject *capsule) {
    remote_tally *tally = PyCapsule_GetPointer(capsule, TALLY_CAPSULE);
    fl_stats_free(&tally->stats);
    fl_free(tally);
}

static PyObject *create_tally(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    remote_tally *tally = fl_alloc_zeroed(1, sizeof *tally);
    PyObject *capsule = tally ? PyCapsule_New(tally, TALLY_CAPSULE, free_tally) : PyErr_NoMemory();
    if (!capsule)
        fl_free(tally);
    return capsule;
}

static size_t write_tally(void *subject, char *json, size_t capacity) {
    remote_tally *tally = subject;
    fl_text text = fl_text_over(json, capacity);
    fl_text_add(&text, "{");
    fl_stats_write(&tally->stats, &tally->counters, &text);
    fl_text_add(&text, "}");
    return text.length;
}

static PyObject *tally_stats(PyObject *module, PyObject *capsule) {
    (void)module;
    remote_tally *tally;
    return to_tally(capsule, &tally) ? fl_py_from_writer(write_tally, tally) : NULL;
}

static PyObject *locate(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_pass *pass;
    remote_tally *tally;
    int only_peeks;
    if (!PyArg_ParseTuple(args, "O&O&O&p", to_loader, &loader, to_pass, &pass, to_tally, &tally,
                          &only_peeks))
        return NULL;
    if (only_peeks) {
        fl_cursor at = fl_loader_upcoming(loader, pass);
        bool is_over = fl_schedule_is_over(&fl_loader_supply(loader)->schedule, at);
        return is_over ? Py_NewRef(Py_None) : from_point(at);
    }
    fl_pass before = *pass;
    fl_status status = fl_loader_locate(loader, pass);
    tally->stats.starts_pass |= before.number != pass->number;
    return status == FL_END ? Py_NewRef(Py_None) : from_point(pass->at);
}

static PyObject *count_wait(PyObject *module, PyObject *args) {
    (void)module;
    remote_tally *tally;
    long long wait_ns;
    if (!PyArg_ParseTuple(args, "O&L", to_tally, &tally, &wait_ns))
        return NULL;
    fl_stats_add_wait(&tally->stats, wait_ns);
    Py_RETURN_NONE;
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

static bool read_failures(PyObject *list, fl_failure *failures, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++) {
        fl_error *error = &failures[i].error;
        if (!read_struct(PyList_GetItem(list, i), error, sizeof *error))
            return false;
        error->stage[sizeof error->stage - 1] = error->key[sizeof error->key - 1] = '\0';
        error->message[sizeof error->message - 1] = '\0';
        failures[i].next = i + 1 < count ? &failures[i + 1] : NULL;
    }
    return true;
}

static PyObject *accept_batch(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_pass *pass;
    remote_tally *tally;
    long long size;
    PyObject *costs, *errors;
    fl_batch batch = {0};
    if (!PyArg_ParseTuple(args, "O&O&O&LO!O!iii", to_loader, &loader, to_pass, &pass, to_tally,
                          &tally, &size, &PyList_Type, &costs, &PyList_Type, &errors,
                          &batch.costs.ready_batches, &batch.costs.prefetch,
                          &batch.costs.threads) ||
        !add_costs(costs, &batch.costs))
        return NULL;
    Py_ssize_t count = PyList_Size(errors);
    if (count && !(batch.failures = fl_alloc_zeroed((size_t)count, sizeof(fl_failure))))
        return PyErr_NoMemory();
    batch.size = size;
    batch.epoch = pass->at.epoch;
    fl_error err;
    bool is_accepted =
        read_failures(errors, batch.failures, count) &&
        fl_loader_accept(loader, pass, count, count ? &batch.failures[count - 1].error : NULL,
                         &err) == FL_OK;
    if (is_accepted) {
        fl_counters_add(&tally->counters, &batch.costs.counters);
        fl_stats_add_batch(&tally->stats, &batch, fl_now_ns(),
                           fl_pool_bytes(fl_loader_supply(loader)->pool));
    }
    fl_free(batch.failures);
    if (is_accepted)
        Py_RETURN_NONE;
    return PyErr_Occurred() ? NULL : fl_py_raise(&err);
}

/* ---- From parts to a batch ---- */

static PyObject *can_finish(PyObject *module, PyObject *capsule) {
    (void)module;
    fl_dataset *data;
    return fl_py_to_dataset(capsule, &data) ? PyBool_FromLong(fl_spread_can_finish(data)) : NULL;
}

static int to_last_op(PyObject *capsule, void *out) {
    fl_dataset *data = NULL;
    if (capsule != Py_None && !fl_py_to_dataset(capsule, &data))
        return 0;
    const fl_plan *plan = data ? data->plans : NULL;
    *(const fl_op **)out = plan && plan->step_count ? plan->steps[plan->step_count - 1].op : NULL;
    return 1;
}

/* The first part decides the type of the batch's one field. */
static fl_status gather_rows(fl_batch *batch, fl_pool *pool, const fl_op *last,
                             const fl_value *part, const Py_buffer *places, fl_error *err) {
    if (part->kind != FL_KIND_ARRAY || part->ndim < 1 ||
        part->size_bytes != fl_array_value(part->dtype, part->ndim, part->shape, NULL).size_bytes ||
        places->len / (Py_ssize_t)sizeof(int64_t) != part->shape[0])
        return fl_fail(err, FL_ERR_ARGUMENT, "a part of a batch is not of the size that it states");
    if (!batch->count) {
        fl_value row = fl_array_value(part->dtype, part->ndim - 1, part->shape + 1, NULL);
        FL_TRY(fl_spread_row_type(last, &row, err));
        int64_t shape[FL_MAX_DIMS + 1] = {batch->size};
        memcpy(shape + 1, row.shape, (size_t)row.ndim * sizeof *shape);
        void *rows;
        FL_TRY(fl_batch_put_array(
            batch, pool, "rows", fl_array_value(row.dtype, row.ndim + 1, shape, NULL), &rows, err));
    }
    return fl_spread_gather(last, part, places->buf, &batch->fields->array, err);
}

static bool gather_part(fl_batch *batch, fl_pool *pool, const fl_op *last, PyObject *pair) {
    PyObject *triple;
    Py_buffer places, view;
    fl_value part;
    if (!PyArg_ParseTuple(pair, "Oy*", &triple, &places))
        return false;
    bool is_done = fl_py_to_value(triple, &part, &view);
    if (is_done) {
        fl_error err;
        WITHOUT_GIL(is_done = gather_rows(batch, pool, last, &part, &places, &err) == FL_OK);
        PyBuffer_Release(&view);
        if (!is_done)
            fl_py_raise(&err);
    }
    PyBuffer_Release(&places);
    return is_done;
}

static PyObject *gather(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    const fl_op *last;
    long long size;
    PyObject *parts;
    if (!PyArg_ParseTuple(args, "O&O&LO!", to_loader, &loader, to_last_op, &last, &size,
                          &PyTuple_Type, &parts))
        return NULL;
    fl_batch *batch = fl_alloc_zeroed(1, sizeof *batch);
    if (!batch)
        return PyErr_NoMemory();
    batch->size = size;
    bool is_done = true;
    for (Py_ssize_t i = 0; is_done && i < PyTuple_Size(parts); i++)
        is_done =
            gather_part(batch, fl_loader_supply(loader)->pool, last, PyTuple_GetItem(parts, i));
    PyObject *result = is_done ? fl_py_from_batch(batch) : NULL;
    fl_batch_release(batch);
    return result;
}

static PyObject *keep_buffers(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    Py_ssize_t idle_bytes;
    if (!PyArg_ParseTuple(args, "O&n", to_loader, &loader, &idle_bytes))
        return NULL;
    WITHOUT_GIL(fl_pool_keep(fl_loader_supply(loader)->pool, (size_t)idle_bytes));
    Py_RETURN_NONE;
}

/* ---- The making side ---- */

static fl_status take_other_version(fl_supply *supply, fl_error *err) {
    fl_dataset *other;
    FL_TRY(fl_dataset_other_version(supply->data, &other, err));
    if (!other)
        return fl_fail(err, FL_ERR_STATE, "this worker's dataset has another order");
    fl_supply_stop(supply);
    fl_dataset_release(supply->data);
    supply->data = other;
    supply->schedule.length = other->order->batch_count;
    return FL_OK;
}

static PyObject *set_lanes(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    long long lanes;
    if (!PyArg_ParseTuple(args, "O&L", to_loader, &loader, &lanes))
        return NULL;
    fl_supply *supply = fl_loader_supply(loader);
    fl_error err;
    fl_status status = FL_OK;
    if (lanes != lanes_of(supply->data))
        WITHOUT_GIL(status = supply->schedule.has_lanes ? fl_supply_set_lanes(supply, lanes, &err)
                                                        : take_other_version(supply, &err));
    return status == FL_OK ? Py_NewRef(Py_None) : fl_py_raise(&err);
}

static fl_status submit_picks(fl_supply *supply, fl_spread *spread, fl_cursor at,
                              const int64_t *picks, int64_t count, fl_error *err) {
    fl_job job;
    fl_cursor next;
    fl_status status = count ? fl_spread_job(spread, at, &job, &next, err) : FL_END;
    if (status != FL_OK)
        return status == FL_END ? fl_supply_submit_at(supply, at, err) : status;
    for (int64_t i = 0; i < count; i++)
        FL_TRY(fl_check_range("a sample's place", picks[i], i ? picks[i - 1] + 1 : 0, job.count - 1,
                              err));
    job.picks = picks;
    job.count = count;
    return fl_supply_submit(supply, &job, err);
}

static PyObject *submit_at(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    fl_spread *spread;
    fl_cursor at;
    Py_buffer picks;
    if (!PyArg_ParseTuple(args, "O&O&O&y*", to_loader, &loader, to_spread, &spread, to_point, &at,
                          &picks))
        return NULL;
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status = submit_picks(fl_loader_supply(loader), spread, at, picks.buf,
                                      picks.len / (Py_ssize_t)sizeof(int64_t), &err));
    PyBuffer_Release(&picks);
    return status == FL_OK ? Py_NewRef(Py_None) : fl_py_raise(&err);
}

static PyObject *from_failures(const fl_failure *failure) {
    PyObject *list = PyList_New(0);
    for (; list && failure; failure = failure->next) {
        /* Only the texts are copied, and not what the stack held behind them. */
        fl_error error;
        memset(&error, 0, sizeof error);
        const fl_error *own = &failure->error;
        error.status = own->status;
        error.os_error = own->os_error;
        error.has_sample = own->has_sample;
        error.id = own->id;
        error.epoch = own->epoch;
        error.position = own->position;
        memcpy(error.stage, own->stage, strnlen(own->stage, sizeof error.stage));
        memcpy(error.key, own->key, strnlen(own->key, sizeof error.key));
        memcpy(error.message, own->message, strnlen(own->message, sizeof error.message));
        PyObject *item = Py_BuildValue("L(LLL)y#", (long long)failure->index, (long long)own->id,
                                       (long long)own->epoch, (long long)own->position,
                                       (const char *)&error, (Py_ssize_t)sizeof error);
        if (!item || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

static PyObject *take_part(PyObject *module, PyObject *args) {
    (void)module;
    fl_loader *loader;
    long long wait_ns;
    if (!PyArg_ParseTuple(args, "O&L", to_loader, &loader, &wait_ns))
        return NULL;
    fl_batch *batch;
    fl_error err;
    fl_status status;
    WITHOUT_GIL(status =
                    fl_supply_take(fl_loader_supply(loader), fl_now_ns() + wait_ns, &batch, &err));
    if (status != FL_OK)
        return status == FL_PENDING ? Py_NewRef(Py_None) : fl_py_raise(&err);
    PyObject *fields = fl_py_from_batch(batch);
    PyObject *result =
        fields ? Py_BuildValue("Ny#N", fields, (const char *)&batch->costs,
                               (Py_ssize_t)sizeof batch->costs, from_failures(batch->failures))
               : NULL;
    fl_batch_release(batch);
    return result;
}

PyMethodDef fl_py_point_methods[] = {
    {"create_spread", create_spread, METH_O, NULL},
    {"seat_batch", seat_batch, METH_VARARGS, NULL},
    {"create_tally", create_tally, METH_NOARGS, NULL},
    {"tally_stats", tally_stats, METH_O, NULL},
    {"locate", locate, METH_VARARGS, NULL},
    {"count_wait", count_wait, METH_VARARGS, NULL},
    {"accept_batch", accept_batch, METH_VARARGS, NULL},
    {"can_finish", can_finish, METH_O, NULL},
    {"gather", gather, METH_VARARGS, NULL},
    {"keep_buffers", keep_buffers, METH_VARARGS, NULL},
    {"set_lanes", set_lanes, METH_VARARGS, NULL},
    {"submit_at", submit_at, METH_VARARGS, NULL},
    {"take_part", take_part, METH_VARARGS, NULL},
    {0},
};
