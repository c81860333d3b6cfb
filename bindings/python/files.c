#include "binding.h"

#include "cache/folder.h"
#include "io/providers/remote.h"
#include "sources/records/formats.h"

#include <signal.h>
#include <stdio.h>

static PyObject *shown_uri(PyObject *module, PyObject *args) {
    (void)module;
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    fl_arena arena = {0};
    const char *shown = fl_shown_uri(uri, &arena);
    PyObject *result = shown ? fl_py_from_text(shown) : PyErr_NoMemory();
    fl_arena_free(&arena);
    return result;
}

static PyObject *remote_address(PyObject *module, PyObject *args) {
    (void)module;
    const char *uri, *url;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    fl_arena arena = {0};
    fl_error error;
    PyObject *result = fl_remote_address(uri, &arena, &url, &error) == FL_OK ? fl_py_from_text(url)
                                                                             : fl_py_raise(&error);
    fl_arena_free(&arena);
    return result;
}

static PyObject *storage_traits(PyObject *module, PyObject *args) {
    (void)module;
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    const fl_provider *found = fl_uri_split(uri).provider;
    return Py_BuildValue("NNN", PyBool_FromLong(found != NULL),
                         PyBool_FromLong(found && found->list_query),
                         PyBool_FromLong(found && found->put));
}

static bool copy_key(char *into, size_t capacity, const char *key) {
    return (size_t)snprintf(into, capacity, "%s", key) < capacity;
}

/* `answer` is the keys, their expiry and their account, or the text of a failure. */
static fl_status take_credentials(PyObject *answer, fl_credentials *out, fl_error *err) {
    const char *access_key, *secret_key, *token, *account;
    long long expires_at;
    if (answer && PyBytes_Check(answer))
        return fl_fail(err, FL_ERR_CALLBACK, "%s", PyBytes_AsString(answer));
    if (!answer ||
        !PyArg_ParseTuple(answer, "sssLs", &access_key, &secret_key, &token, &expires_at, &account))
        return fl_fail(err, FL_ERR_CALLBACK, "their source gave no answer that can be used");
    out->expires_at = expires_at;
    if (!copy_key(out->access_key, sizeof out->access_key, access_key) ||
        !copy_key(out->secret_key, sizeof out->secret_key, secret_key) ||
        !copy_key(out->session_token, sizeof out->session_token, token) ||
        !copy_key(out->account, sizeof out->account, account))
        return fl_fail(err, FL_ERR_LIMIT, "a key is too long");
    return FL_OK;
}

static fl_status ask_python(void *user, fl_credentials *out, fl_error *err) {
    if (!Py_IsInitialized())
        return fl_fail(err, FL_ERR_INTERRUPTED, "Python has ended");
    /* A program that it starts would inherit the blocked signals. */
    sigset_t none, blocked;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, &blocked);
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *answer = PyObject_CallNoArgs(user);
    fl_status status = take_credentials(answer, out, err);
    Py_XDECREF(answer);
    PyErr_Clear();
    PyGILState_Release(state);
    pthread_sigmask(SIG_SETMASK, &blocked, NULL);
    return status;
}

/* The function is kept for good, since a call may outlast its replacement. */
static PyObject *set_credentials_source(PyObject *module, PyObject *function) {
    (void)module;
    fl_set_credentials_callback(ask_python, Py_NewRef(function));
    return Py_NewRef(Py_None);
}

static PyObject *are_json_lines(PyObject *module, PyObject *given) {
    (void)module;
    fl_arena arena = {0};
    size_t count;
    const char **patterns = fl_py_to_texts(given, &count, &arena);
    PyObject *result = NULL;
    if (patterns) {
        fl_lines_format format;
        fl_error err;
        fl_status status;
        WITHOUT_GIL(status = fl_lines_guess_format(patterns, count, &format, &err));
        result = status == FL_OK ? PyBool_FromLong(format == FL_LINES_JSON) : fl_py_raise(&err);
    }
    fl_arena_free(&arena);
    return result;
}

static PyObject *size_in_bytes(PyObject *module, PyObject *args) {
    (void)module;
    const char *text;
    uint64_t size_bytes;
    if (!PyArg_ParseTuple(args, "y", &text))
        return NULL;
    if (!fl_cache_parse_size(text, &size_bytes))
        Py_RETURN_NONE;
    return PyLong_FromUnsignedLongLong(size_bytes);
}

static PyObject *ssd300_anchors(PyObject *module, PyObject *args) {
    (void)module, (void)args;
    PyObject *result = PyByteArray_FromStringAndSize(NULL, sizeof(float[FL_SSD300_ANCHORS][4]));
    if (result)
        fl_ssd300_anchors((float *)PyByteArray_AsString(result));
    return result;
}

PyMethodDef fl_py_files_methods[] = {
    {"are_json_lines", are_json_lines, METH_O, NULL},
    {"size_in_bytes", size_in_bytes, METH_VARARGS, NULL},
    {"ssd300_anchors", ssd300_anchors, METH_NOARGS, NULL},
    {"remote_address", remote_address, METH_VARARGS, NULL},
    {"shown_uri", shown_uri, METH_VARARGS, NULL},
    {"set_credentials_source", set_credentials_source, METH_O, NULL},
    {"storage_traits", storage_traits, METH_VARARGS, NULL},
    {0},
};
