/* Sources and operations by name, with typed arguments. Include <feedline/feedline.h>, and not this
 * file. */
#ifndef FEEDLINE_ARGUMENTS_H
#define FEEDLINE_ARGUMENTS_H

/* What an argument's `values` point to. A number of any type may be given where it fits. */
typedef enum fl_argument_type {
    FL_ARGUMENT_INTEGERS = 0, /* int64_t; a flag is 0 or 1 */
    FL_ARGUMENT_UNSIGNED = 1, /* uint64_t */
    FL_ARGUMENT_NUMBERS = 2,  /* double */
    FL_ARGUMENT_TEXTS = 3,    /* const char *: texts or paths */
    FL_ARGUMENT_ARRAY = 4,    /* one fl_value */
    FL_ARGUMENT_GROUPS = 5,   /* fl_arguments, such as the columns of a source */
    FL_ARGUMENT_CALLBACK = 6, /* for language bindings */
} fl_argument_type;

typedef struct fl_argument {
    const char *name;
    fl_argument_type type;
    size_t count;
    const void *values;
} fl_argument;

/* A source or an operation with its arguments, or an unnamed group of arguments. */
typedef struct fl_arguments {
    const char *name;
    const fl_argument *items;
    size_t count;
} fl_arguments;

/* Registers the sources and operations of a library that was built with <feedline/plugin.h>, all or
 * none of them. It stays loaded, and to load it again does nothing. Any thread. */
FL_API fl_status fl_plugin_load(const char *path, fl_error *err);
/* Opens a source of files, or one from a plug-in. `progress` may be NULL. */
FL_API fl_status fl_dataset_open(const fl_arguments *source, fl_progress_fn progress, void *user,
                                 fl_dataset **out, fl_error *err);
/* As fl_dataset_map(), for any operation. Those that it holds are the groups "ops". */
FL_API fl_status fl_dataset_map_typed(const fl_dataset *data, const fl_arguments *op,
                                      fl_dataset **out, fl_error *err);

#endif
