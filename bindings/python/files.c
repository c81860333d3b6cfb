#include "binding.h"

#include "cache/folder.h"
#include "io/providers/remote.h"
#include "sources/records/formats.h"

#include <signal.h>
#include <stdio.h>

FL_PY_FUNCTION(shown_uri) {
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    fl_arena arena = {0};
    const char *shown = fl_shown_uri(uri, &arena);
    PyObject *result = shown ? fl_py_from_text(shown) : PyErr_NoMemory();
    fl_arena_free(&arena);
    return result;
}

FL_PY_FUNCTION(remote_address) {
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

FL_PY_FUNCTION(storage_traits) {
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

static const fl_provider *provider_of(const char *scheme) {
    const fl_provider *found = fl_provider_find(fl_slice_of(scheme));
    if (!found)
        PyErr_Format(PyExc_ValueError, "%s:// is not supported", scheme);
    return found;
}

/* The function is kept for good, since a call may outlast its replacement. */
FL_PY_FUNCTION(set_credentials_source) {
    const char *scheme;
    PyObject *function;
    const fl_provider *provider;
    if (!PyArg_ParseTuple(args, "yO", &scheme, &function) || !(provider = provider_of(scheme)))
        return NULL;
    fl_settings_set_callback(provider, ask_python, Py_NewRef(function));
    return Py_NewRef(Py_None);
}

FL_PY_FUNCTION(add_storage_options) {
    const char *scheme, *handle;
    PyObject *given, *function;
    const fl_provider *provider;
    if (!PyArg_ParseTuple(args, "yyOO", &scheme, &handle, &given, &function) ||
        !(provider = provider_of(scheme)))
        return NULL;
    fl_arena arena = {0};
    size_t count;
    const char **options = fl_py_to_texts(given, &count, &arena);
    bool is_new = false;
    fl_error error;
    PyObject *result = NULL;
    if (options)
        result = fl_settings_add_options(provider, handle, options, count,
                                         function == Py_None ? NULL : ask_python, function, &is_new,
                                         &error) == FL_OK
                     ? Py_NewRef(Py_None)
                     : fl_py_raise(&error);
    if (is_new)
        Py_INCREF(function);
    fl_arena_free(&arena);
    return result;
}

static PyObject *tuple_of_texts(const char *const *texts) {
    PyObject *list = PyList_New(0);
    for (; texts && *texts; texts++)
        list = fl_py_append(list, fl_py_from_text(*texts));
    PyObject *tuple = list ? PyList_AsTuple(list) : NULL;
    Py_XDECREF(list);
    return tuple;
}

FL_PY_FUNCTION_OF_NOTHING(providers) {
    PyObject *list = PyList_New(0);
    for (const fl_provider *const *each = fl_providers(); *each; each++)
        list = fl_py_append(list, Py_BuildValue("NN", tuple_of_texts((*each)->schemes),
                                                tuple_of_texts((*each)->option_names)));
    return list;
}

FL_PY_FUNCTION_OF(are_json_lines, given) {
    fl_arena arena = {0};
    size_t count;
    const char **patterns = fl_py_to_texts(given, &count, &arena);
    fl_lines_format format;
    bool is_known =
        patterns && SUCCEEDS_WITHOUT_GIL(fl_lines_guess_format, patterns, count, &format);
    fl_arena_free(&arena);
    return is_known ? PyBool_FromLong(format == FL_LINES_JSON) : NULL;
}

FL_PY_FUNCTION(size_in_bytes) {
    const char *text;
    uint64_t size_bytes;
    if (!PyArg_ParseTuple(args, "y", &text))
        return NULL;
    if (!fl_cache_parse_size(text, &size_bytes))
        Py_RETURN_NONE;
    return PyLong_FromUnsignedLongLong(size_bytes);
}

FL_PY_FUNCTION_OF_NOTHING(ssd300_anchors) {
    PyObject *result = PyByteArray_FromStringAndSize(NULL, sizeof(float[FL_SSD300_ANCHORS][4]));
    if (result)
        fl_ssd300_anchors((float *)PyByteArray_AsString(result));
    return result;
}
