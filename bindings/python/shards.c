#include "shards.h"

bool fl_py_to_shards(PyObject *shards, fl_arena *arena, fl_py_shards *out) {
    *out = (fl_py_shards){.options = FL_SHARD_OPTIONS_INIT};
    fl_shard_options *options = &out->options;
    PyObject *patterns;
    if (!PyArg_ParseTuple(shards, "OO&ii", &patterns, fl_py_to_optional_text, &options->index,
                          &options->stream, &options->interleave))
        return false;
    options->progress = fl_py_check_signals;
    out->patterns = fl_py_to_texts(patterns, &out->count, arena);
    return !PyErr_Occurred();
}

PyMethodDef fl_py_shards_methods[] = {
    {0},
};
