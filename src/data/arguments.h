/* Declared parameters. A source, an operation or a method lists each once, with the member of its
 * own struct that gets the argument. An argument that is absent leaves that at its default. */
#ifndef FL_DATA_ARGUMENTS_H
#define FL_DATA_ARGUMENTS_H

#include "base/arena.h"
#include "base/error.h"

#include <math.h>

typedef struct fl_param fl_param;

/* One argument on its way into its member. */
typedef struct fl_param_input {
    const fl_param *param;
    const fl_argument *given;
    void *member;
    size_t *count;   /* of a list */
    fl_arena *arena; /* for copies */
    void *owner;     /* what is being made */
} fl_param_input;

typedef fl_status fl_param_reader(const fl_param_input *in, fl_error *err);

/* As in {"length", fl_param_integer, FL_AT(my_params, length), 1, 100, .is_required = true}. */
struct fl_param {
    const char *name;
    fl_param_reader *read; /* NULL leaves it to the constructor, which calls fl_argument_find() */
    size_t count_offset, offset, member_bytes;
    double low, high; /* of numbers; two zeros allow any, and `high` may be INFINITY */
    size_t most;      /* numbers in a list */
    bool is_required;
    const char *const *choices;
    fl_dtype dtype;
    const struct fl_param_group *group;
};

#define FL_PARAMS(...) ((const fl_param[]){__VA_ARGS__, {0}})
#define FL_AT(type, member)                                                                        \
    .offset = offsetof(type, member), .member_bytes = sizeof(__typeof__(((type *)0)->member))
/* For a pointer and a size_t. */
#define FL_LIST_AT(type, items, count) .count_offset = offsetof(type, count), FL_AT(type, items)
#define FL_CHOICES(...) .choices = ((const char *const[]){__VA_ARGS__, NULL})
/* The struct that a type's arguments go into, and its defaults. */
#define FL_DEFAULTS(type, ...)                                                                     \
    .params_bytes = sizeof(type), .defaults = &(const type) {                                      \
        __VA_ARGS__                                                                                \
    }

typedef struct fl_param_group {
    const fl_param *parameters;
    size_t params_bytes;
    const void *defaults; /* NULL is zeros */
} fl_param_group;

#define FL_PARAM_GROUP_OF(type)                                                                    \
    ((fl_param_group){(type)->parameters, (type)->params_bytes, (type)->defaults})

typedef struct fl_numbers {
    size_t count;
    double at[4];
} fl_numbers;

typedef struct fl_interval {
    double low, high;
} fl_interval;

typedef struct fl_names {
    size_t count;
    const char **at;
} fl_names;

/* A binding's object, and the C function that calls it. It is borrowed for the call: a constructor
 * that keeps it calls `retain`, and later `release`. Both take any thread. */
typedef struct fl_callback {
    void (*function)(void); /* of the type that the parameter's name stands for, or NULL */
    void *user;
    void (*retain)(void *user), (*release)(void *user);
} fl_callback;

/* Each reader, with the type of its member. Texts and numbers are copied into the arena. */
fl_param_reader fl_param_flag;     /* bool */
fl_param_reader fl_param_integer;  /* int32_t or int64_t */
fl_param_reader fl_param_unsigned; /* uint64_t */
fl_param_reader fl_param_number;   /* double */
fl_param_reader fl_param_numbers;  /* fl_numbers: from 1 to `most` */
fl_param_reader fl_param_integers; /* the same, and whole */
fl_param_reader fl_param_list;     /* FL_LIST_AT of double: from 1 to `most` */
fl_param_reader fl_param_range;    /* fl_interval: two numbers in order, or one for both ends */
fl_param_reader fl_param_choice;   /* an int or an enum: the index in `choices` */
fl_param_reader fl_param_text;     /* const char *: any text, or a path */
fl_param_reader fl_param_texts;    /* FL_LIST_AT of those, perhaps none */
fl_param_reader fl_param_field;    /* const char *: a field's name */
fl_param_reader fl_param_fields;   /* fl_names: at least one */
fl_param_reader fl_param_array;    /* fl_value, whose data is borrowed for the call */
fl_param_reader fl_param_vector;   /* FL_LIST_AT of `dtype`, borrowed too */
fl_param_reader fl_param_callback; /* fl_callback */
fl_param_reader fl_param_groups;   /* FL_LIST_AT of the structs that `group` describes */

/* Fills in the struct at *out, or if that is NULL, a new one in `arena`. It refuses an argument
 * that is unknown, missing or wrong. */
fl_status fl_arguments_read(const fl_arguments *given, const fl_param_group *group, fl_arena *arena,
                            void *owner, void **out, fl_error *err);

/* Adds the name and the arguments to *hash. Cached results are keyed on this, and an integer counts
 * as the same double. */
fl_status fl_arguments_hash(const fl_arguments *given, uint64_t *hash, fl_error *err);

const fl_argument *fl_argument_find(const fl_arguments *given, const char *name);
static inline bool fl_argument_is_numeric(const fl_argument *argument) {
    return argument->type <= FL_ARGUMENT_NUMBERS;
}
double fl_argument_number(const fl_argument *argument, size_t index);
/* For a reader that builds on others: up to `most` numbers within [low, high]. */
fl_status fl_argument_numbers(const fl_argument *argument, size_t most, double low, double high,
                              bool are_whole, fl_numbers *out, fl_error *err);

/* The index of a name, or -1. */
ptrdiff_t fl_names_find(const fl_names *names, const char *name);
/* NULL if memory ran out. */
const char **fl_texts_copy(const char *const *texts, size_t count, fl_arena *arena);

#endif
