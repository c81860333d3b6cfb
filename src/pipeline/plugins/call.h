/* The library's side of feedline/plugin.h. */
#ifndef FL_PIPELINE_PLUGINS_CALL_H
#define FL_PIPELINE_PLUGINS_CALL_H

#include "cache/keyed.h"
#include "ops/op.h"
#include "sources/table.h"

#include <feedline/plugin.h>

/* A plug-in's type, as the registry has it. It is never freed. */
typedef struct fl_loaded_type {
    union {
        fl_source_type source;
        fl_op_type op;
    };
    fl_table_ops table_ops;
    fl_registered entry;
    fl_plugin_type declared;
    uint64_t build_hash; /* of its name and its library's bytes */
    fl_param parameters[];
} fl_loaded_type;

/* One use of a type, with its arguments. A zeroed struct may be closed. */
typedef struct fl_instance {
    const fl_loaded_type *type;
    fl_arena arena; /* what `open` keeps; a source's has the state too */
    void *state;
    bool is_random;
    int64_t rows;
    uint64_t fingerprint;
    uint64_t inputs_hash; /* of all else that its results follow from, for cache() */
    const char *location;
    fl_keyed *records;
} fl_instance;

/* The members that a callback has no use for are NULL. */
struct fl_plugin_call {
    const fl_instance *instance;
    fl_arena *arena;
    fl_error *err;
    fl_instance *opening;
    fl_arena *read_arena; /* while it opens */
    fl_schema *schema;
    fl_batch_call *batch;
    fl_sample *sample;
    int64_t row; /* or a chunk's number, or the index in a batch */
    bool may_draw, may_read;
    fl_rng rng;
    fl_status reported; /* the failure that `err` describes, or FL_OK */
    bool must_fail;     /* whatever the callback returns */
    bool has_placed;    /* a field of the sample in its batch */
    struct fl_clip *clip;
    const fl_schema *results; /* of an operation on a sample */
    const char *other_file;   /* that it has opened, if that is not the sample's own */
};

/* The name of a batch's field that has been replaced or removed, until the call ends. */
#define FL_RETIRED_FIELD ""

extern const fl_plugin_api fl_plugin_functions;

/* For those functions. The first passes on a failure that fails the call, whatever it returns. The
 * second is false, and fails the call, unless `is_allowed`. */
fl_status fl_plugin_fatal(fl_plugin_call *call, fl_status status);
bool fl_plugin_allows(fl_plugin_call *call, bool is_allowed, const char *function);

/* The status of a callback that has returned `status`. */
fl_status fl_plugin_call_end(fl_plugin_call *call, fl_status status);

/* Fills in the source or the operation, from all else in the type. */
void fl_adapt_type(fl_loaded_type *type);
/* The readers of FL_PARAMETER_PATH and FL_PARAMETER_PATHS. */
fl_param_reader fl_param_path, fl_param_paths;

#endif
