#include "binding.h"

#include "pipeline/derived.h"
#include "pipeline/stored_tokens.h"

/* ---- Tokenizers: a callable from a list of str to a list of lists of int ---- */

static PyObject *call_tokenizer(PyObject *callable, const fl_value *texts, size_t count) {
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *text = PyUnicode_DecodeUTF8(texts[i].data, (Py_ssize_t)texts[i].size_bytes, NULL);
        if (!text || PyList_SetItem(list, (Py_ssize_t)i, text) < 0)
            Py_CLEAR(list);
    }
    return PyObject_CallFunction(callable, "(N)", list);
}

/* FL_ERR_CALLBACK leaves an exception set. */
static fl_status take_ids(PyObject *lists, fl_token_sink *sink, fl_error *err) {
    uint32_t *ids = NULL;
    size_t capacity = 0;
    fl_status status = FL_OK;
    for (Py_ssize_t row = 0; status == FL_OK && row < PyList_Size(lists); row++) {
        PyObject *list = PyList_GetItem(lists, row);
        Py_ssize_t count = PyList_Size(list);
        if (count > 0 && !fl_reserve(&ids, &capacity, (size_t)count, sizeof *ids))
            status = fl_fail_memory(err);
        for (Py_ssize_t i = 0; status == FL_OK && i < count; i++)
            ids[i] = (uint32_t)PyLong_AsUnsignedLong(PyList_GetItem(list, i));
        if (status == FL_OK)
            status = PyErr_Occurred() ? FL_ERR_CALLBACK
                                      : fl_token_sink_add(sink, ids, (size_t)count, err);
    }
    fl_free(ids);
    return PyErr_Occurred() ? FL_ERR_CALLBACK : status;
}

/* For a source. An exception stays set, for the call that is then cut short. */
static fl_status encode_now(void *callable, const fl_value *texts, size_t count,
                            fl_token_sink *sink, fl_error *err) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *lists = call_tokenizer(callable, texts, count);
    fl_status status = lists ? take_ids(lists, sink, err) : FL_ERR_CALLBACK;
    Py_XDECREF(lists);
    PyGILState_Release(state);
    return status;
}

/* For an operation, whose callable gives the text of an ordinary exception as bytes. */
static fl_status encode_ahead(void *callable, const fl_value *texts, size_t count,
                              fl_token_sink *sink, fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    PyGILState_STATE state = fl_py_enter();
    PyObject *result = call_tokenizer(callable, texts, count);
    fl_status status = FL_ERR_CALLBACK;
    if (result && PyBytes_Check(result))
        status = fl_fail(err, FL_ERR_CALLBACK, "%s", PyBytes_AsString(result));
    else if (result)
        status = take_ids(result, sink, err);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception))
        status = FL_ERR_INTERRUPTED;
    PyErr_Clear();
    Py_XDECREF(result);
    PyGILState_Release(state);
    return status;
}

/* It borrows from the tuple. */
static int to_tokenizer(PyObject *tuple, void *out) {
    fl_tokenizer *tokenizer = out;
    *tokenizer = (fl_tokenizer)FL_TOKENIZER_INIT;
    PyObject *callable;
    long long bos, eos, max_length;
    if (!PyArg_ParseTuple(tuple, "OsLLL", &callable, &tokenizer->identity, &bos, &eos, &max_length))
        return false;
    tokenizer->encode = encode_now;
    tokenizer->user = callable;
    tokenizer->bos = bos;
    tokenizer->eos = eos;
    tokenizer->max_length = max_length;
    return true;
}

static bool read_column(PyObject *item, fl_text_column *column, fl_tokenizer *tokenizer,
                        fl_arena *arena) {
    PyObject *patterns;
    column->tokenizer = tokenizer;
    return PyArg_ParseTuple(item, "yOO&O&", &column->name, &patterns, fl_py_to_optional_text,
                            &column->json_key, to_tokenizer, tokenizer) &&
           (column->patterns = fl_py_to_texts(patterns, &column->count, arena));
}

FL_PY_FUNCTION(tokenized_text) {
    fl_text_options options = FL_TEXT_OPTIONS_INIT;
    PyObject *items, *progress, *result = NULL;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &items, &progress))
        return NULL;
    options.progress = fl_py_report_progress;
    options.progress_user = progress;
    fl_arena arena = {0};
    size_t count = (size_t)PyTuple_Size(items), read = 0;
    fl_text_column *columns = fl_arena_alloc(&arena, count, sizeof *columns);
    fl_tokenizer *tokenizers = fl_arena_alloc(&arena, count, sizeof *tokenizers);
    if (!columns || !tokenizers) {
        fl_arena_free(&arena);
        return PyErr_NoMemory();
    }
    while (read < count && read_column(PyTuple_GetItem(items, (Py_ssize_t)read), &columns[read],
                                       &tokenizers[read], &arena))
        read++;
    if (read == count)
        result = MAKE_DATASET(fl_dataset_tokenized_text, columns, count, &options);
    fl_arena_free(&arena);
    return result;
}

FL_PY_FUNCTION(tokenize) {
    fl_dataset *data;
    const char *field, *into;
    fl_tokenizer tokenizer;
    if (!PyArg_ParseTuple(args, "O&yyO&", fl_py_to_dataset, &data, &field, &into, to_tokenizer,
                          &tokenizer))
        return NULL;
    tokenizer.encode = encode_ahead;
    Py_INCREF((PyObject *)tokenizer.user);
    return MAKE_DATASET(fl_dataset_tokenize, data, field, into, &tokenizer, fl_py_release);
}

FL_PY_FUNCTION(tokenize_rows) {
    fl_dataset *data;
    const char *field, *into;
    fl_tokenizer tokenizer;
    fl_text_options options = {sizeof options, fl_py_report_progress, NULL};
    if (!PyArg_ParseTuple(args, "O&yyO&O", fl_py_to_dataset, &data, &field, &into, to_tokenizer,
                          &tokenizer, &options.progress_user))
        return NULL;
    if (!data->is_stream)
        return MAKE_DATASET(fl_dataset_tokenize_rows, data, field, into, &tokenizer, &options);
    tokenizer.encode = encode_ahead;
    Py_INCREF((PyObject *)tokenizer.user);
    return MAKE_DATASET(fl_dataset_tokenize_stream, data, field, into, &tokenizer, fl_py_release);
}

/* ---- Chats: a callable from a list of rows to each one's ids and labels, or a complaint ---- */

static PyObject *from_chat(const fl_value *row) {
    const fl_member *members = row->data;
    fl_field fields[FL_MAX_PACKED_FIELDS + 1];
    fl_sample sample = {.fields = fields, .count = fl_member_count(row)};
    for (size_t i = 0; i < sample.count; i++)
        fields[i] = (fl_field){.name = members[i].name, .value = members[i].value};
    return fl_py_from_sample(&sample, NULL);
}

static fl_status take_chat(PyObject *result, fl_token_sink *sink, fl_error *err) {
    if (PyBytes_Check(result))
        return fl_fail(err, FL_ERR_CORRUPT, "%s", PyBytes_AsString(result));
    Py_buffer vectors[2];
    if (!PyArg_ParseTuple(result, "y*y*", &vectors[0], &vectors[1]))
        return FL_ERR_CALLBACK;
    fl_status status = FL_OK;
    for (size_t i = 0; i < FL_COUNT(vectors); i++) {
        if (status == FL_OK)
            status = fl_token_sink_add(sink, vectors[i].buf,
                                       (size_t)vectors[i].len / sizeof(int32_t), err);
        PyBuffer_Release(&vectors[i]);
    }
    return status;
}

/* An exception stays set, for the call that is then cut short. */
static fl_status encode_chats(void *callable, const fl_value *rows, size_t count,
                              fl_token_sink *sink, fl_error *err) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < count; i++)
        list = fl_py_append(list, from_chat(&rows[i]));
    PyObject *results = PyObject_CallFunction(callable, "(N)", list);
    fl_status status = results ? FL_OK : FL_ERR_CALLBACK;
    for (Py_ssize_t i = 0; status == FL_OK && i < PyList_Size(results); i++)
        status = take_chat(PyList_GetItem(results, i), sink, err);
    Py_XDECREF(results);
    PyGILState_Release(state);
    return status;
}

FL_PY_FUNCTION(apply_chat_template) {
    fl_dataset *data;
    const char *field;
    fl_tokenizer tokenizer = FL_TOKENIZER_INIT;
    fl_progress progress = {fl_py_report_progress, NULL, 0};
    tokenizer.encode = encode_chats;
    if (!PyArg_ParseTuple(args, "O&yOsO", fl_py_to_dataset, &data, &field, &tokenizer.user,
                          &tokenizer.identity, &progress.user))
        return NULL;
    return MAKE_DATASET(fl_dataset_apply_chat_template, data, field, &tokenizer, &progress);
}
