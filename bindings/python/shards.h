/* The arguments that every source of shards takes. */
#ifndef FL_BINDING_SHARDS_H
#define FL_BINDING_SHARDS_H

#include "binding.h"

typedef struct fl_py_shards {
    const char **patterns;
    size_t count;
    fl_shard_options options; /* points back here, so this struct must stay where it is */
    int64_t started_ns, due_ns;
} fl_py_shards;

/* Reads a feedline._sources.shards.Shards. *out lives as long as it and the arena. */
bool fl_py_to_shards(PyObject *shards, fl_arena *arena, fl_py_shards *out);

#endif
