/* Contracts, and what fl.check() does in C. */
#include "binding.h"

#include "data/sample.h"
#include "engine/contract.h"
#include "pipeline/dataset.h"

#include <string.h>

#define CONTRACT_CAPSULE "feedline.contract"

int fl_py_to_contract(PyObject *capsule, void *contract) {
    *(fl_contract **)contract =
        capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, CONTRACT_CAPSULE);
    return capsule == Py_None || *(fl_contract **)contract != NULL;
}

FL_PY_CAPSULE(contract, CONTRACT_CAPSULE, fl_contract_release)

static bool to_shape(PyObject *shape, fl_field_rule *rule) {
    rule->ndim = (int32_t)FL_MIN(PyTuple_Size(shape), FL_MAX_DIMS + 1);
    for (int32_t dim = 0; dim < rule->ndim && dim < FL_MAX_DIMS && !PyErr_Occurred(); dim++) {
        PyObject *side = PyTuple_GetItem(shape, dim);
        rule->dim_names[dim] = PyBytes_Check(side) ? PyBytes_AsString(side) : NULL;
        rule->shape[dim] = rule->dim_names[dim] ? FL_ANY : PyLong_AsLongLong(side);
    }
    return !PyErr_Occurred();
}

static bool to_rule(PyObject *tuple, fl_field_rule *rule) {
    PyObject *shape, *range;
    int allows_nan;
    *rule = (fl_field_rule)FL_FIELD_RULE_INIT;
    if (!PyArg_ParseTuple(tuple, "yiiOOp", &rule->name, &rule->kind, &rule->dtype, &shape, &range,
                          &allows_nan))
        return false;
    rule->allows_nan = allows_nan;
    rule->has_range = range != Py_None;
    return (shape == Py_None || to_shape(shape, rule)) &&
           (range == Py_None || PyArg_ParseTuple(range, "dd", &rule->low, &rule->high));
}

FL_PY_FUNCTION(create_contract) {
    long long samples;
    int last_batch;
    PyObject *tuples;
    if (!PyArg_ParseTuple(args, "LiO!", &samples, &last_batch, &PyTuple_Type, &tuples))
        return NULL;
    size_t count = (size_t)PyTuple_Size(tuples);
    fl_field_rule *rules = fl_alloc(count, sizeof *rules);
    if (!rules)
        return PyErr_NoMemory();
    bool is_read = true;
    for (size_t i = 0; is_read && i < count; i++)
        is_read = to_rule(PyTuple_GetItem(tuples, (Py_ssize_t)i), &rules[i]);
    fl_contract_options options = {sizeof options, samples, (fl_last_batch)last_batch, rules,
                                   count};
    fl_contract *contract = NULL;
    fl_error err;
    if (is_read && fl_contract_create(&options, &contract, &err) != FL_OK)
        fl_py_raise(&err);
    fl_free(rules);
    return contract ? wrap_contract(contract) : NULL;
}

static bool add_field(fl_sample *sample, PyObject *pair) {
    const char *name;
    PyObject *triple;
    fl_value value;
    Py_buffer view;
    fl_error err;
    if (!PyArg_ParseTuple(pair, "yO", &name, &triple) || !fl_py_to_value(triple, &value, &view))
        return false;
    bool is_set = fl_sample_set(sample, name, &value, &err) == FL_OK;
    PyBuffer_Release(&view);
    return is_set || fl_py_raise(&err);
}

FL_PY_FUNCTION(find_breach) {
    fl_contract *contract;
    PyObject *pairs;
    if (!PyArg_ParseTuple(args, "O&O!", fl_py_to_contract, &contract, &PyList_Type, &pairs))
        return NULL;
    fl_sample *sample = fl_sample_create();
    if (!sample)
        return PyErr_NoMemory();
    bool is_read = true;
    for (Py_ssize_t i = 0; is_read && i < PyList_Size(pairs); i++)
        is_read = add_field(sample, PyList_GetItem(pairs, i));
    fl_error err;
    bool is_broken = is_read && contract && fl_contract_check(contract, sample, &err) != FL_OK;
    fl_sample_release(sample);
    if (!is_read)
        return NULL;
    return is_broken ? fl_py_from_text(err.message) : Py_NewRef(Py_None);
}

FL_PY_FUNCTION_OF_DATASET(row_ids) {
    int64_t rows = FL_MAX(data->rows, 0);
    PyObject *bytes =
        PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(rows * (int64_t)sizeof(int64_t)));
    char *ids = bytes ? PyBytes_AsString(bytes) : NULL;
    for (int64_t row = 0; ids && row < rows; row++)
        memcpy(ids + (size_t)row * sizeof row, &(int64_t){fl_dataset_id(data, row)}, sizeof row);
    return bytes;
}
