/* What choosing and pinning a repository's files needs. */
#include "binding.h"

#include "io/providers/hub.h"
#include "io/providers/remote.h"

#include <string.h>

FL_PY_FUNCTION(hub_split) {
    const char *uri;
    if (!PyArg_ParseTuple(args, "y", &uri))
        return NULL;
    fl_uri parts = fl_uri_split(uri);
    const char *mark = memchr(parts.host.data, '@', parts.host.size);
    const char *end = mark ? mark : parts.path.data;
    return Py_BuildValue("NNy", PyBytes_FromStringAndSize(uri, end - uri),
                         PyBytes_FromStringAndSize(end, parts.path.data - end), parts.path.data);
}

FL_PY_FUNCTION(hub_commit) {
    const char *uri;
    char commit[FL_COMMIT_BYTES];
    return PyArg_ParseTuple(args, "y", &uri) &&
                   SUCCEEDS_WITHOUT_GIL(fl_hub_find_commit, uri, commit)
               ? PyBytes_FromString(commit)
               : NULL;
}

static fl_status list(const char *prefix, fl_objects *out, fl_error *err) {
    fl_status status = fl_remote_list_cached(prefix, false, NULL, NULL, out, err);
    if (status != FL_OK)
        fl_name_uri(err, prefix);
    return status;
}

FL_PY_FUNCTION(list_objects) {
    const char *prefix;
    if (!PyArg_ParseTuple(args, "y", &prefix))
        return NULL;
    fl_objects objects;
    PyObject *names = SUCCEEDS_WITHOUT_GIL(list, prefix, &objects) ? PyList_New(0) : NULL;
    for (size_t i = 0; names && i < objects.names.count; i++)
        names = fl_py_append(names, PyBytes_FromString(fl_strings_get(&objects.names, i).data));
    fl_objects_free(&objects);
    return names;
}
