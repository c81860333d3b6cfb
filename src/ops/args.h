/* Reading an operation's arguments. One that is absent leaves the output as it was. */
#ifndef FL_OPS_ARGS_H
#define FL_OPS_ARGS_H

#include "base/arena.h"
#include "base/error.h"
#include "kernels/render.h"

/* The largest side, padding or offset that an argument may give. */
#define FL_MAX_SIDE (1 << 20)

typedef struct fl_args {
    const fl_arg *items;
    size_t count;
    fl_arena *arena; /* the operation's, for what it keeps */
    /* For an operation that holds others: */
    const fl_op_spec *ops;
    size_t op_count;
    const char *field; /* that of the view which it lies in, or NULL */
    int depth;         /* how many operations hold it */
} fl_args;

typedef struct fl_numbers {
    size_t count; /* 0 if absent */
    double at[4];
} fl_numbers;

typedef struct fl_names {
    size_t count;
    const char **at;
} fl_names;

typedef struct fl_size {
    int32_t height, width;
} fl_size;

typedef struct fl_interval {
    double low, high;
} fl_interval;

/* The levels of a pixel that lies outside its image. */
typedef struct fl_fill {
    size_t count; /* as given: one for all channels, or one for each */
    uint8_t levels[FL_MAX_CHANNELS];
} fl_fill;

const fl_arg *fl_args_find(const fl_args *args, const char *name);
fl_status fl_args_require(const fl_args *args, const char *name, fl_error *err);

/* From 1 to `most` numbers, each within [low, high]. */
fl_status fl_args_numbers(const fl_args *args, const char *name, size_t most, double low,
                          double high, fl_numbers *out, fl_error *err);
fl_status fl_args_integers(const fl_args *args, const char *name, size_t most, int32_t low,
                           int32_t high, fl_numbers *out, fl_error *err);
/* The same for a list that fl_numbers cannot hold, which is copied. */
fl_status fl_args_list(const fl_args *args, const char *name, size_t most, double low, double high,
                       const double **out, size_t *count, fl_error *err);
fl_status fl_args_number(const fl_args *args, const char *name, double low, double high,
                         double *out, fl_error *err);
fl_status fl_args_integer(const fl_args *args, const char *name, int32_t low, int32_t high,
                          int32_t *out, fl_error *err);
/* Two numbers in order, or one for both ends. */
fl_status fl_args_range(const fl_args *args, const char *name, double low, double high,
                        fl_interval *out, fl_error *err);
/* The same, but one number is the distance from `center` to each end, and stops at `low`. This one
 * always sets *out: to `center` alone, if the argument is absent. */
fl_status fl_args_spread(const fl_args *args, const char *name, double center, double low,
                         double high, fl_interval *out, fl_error *err);
fl_status fl_args_flag(const fl_args *args, const char *name, bool *out, fl_error *err);
/* The index of one of the words in a NULL-terminated list. */
fl_status fl_args_choice(const fl_args *args, const char *name, const char *const *words, int *out,
                         fl_error *err);
/* Any number of field names, copied. */
fl_status fl_args_names(const fl_args *args, const char *name, fl_names *out, fl_error *err);
fl_status fl_args_name(const fl_args *args, const char *name, const char **out, fl_error *err);
/* The required argument "size": one number for a square, or the height and the width. */
fl_status fl_args_size(const fl_args *args, fl_size *out, fl_error *err);
/* The argument "interpolation", which may name the filters up to `last`. */
fl_status fl_args_filter(const fl_args *args, fl_filter last, fl_filter *out, fl_error *err);
/* The argument "fill". This one always sets *out: to black, if the argument is absent. */
fl_status fl_args_fill(const fl_args *args, fl_fill *out, fl_error *err);
/* Refuses, with `status`, a number of channels that the fill is not for. A free one passes. */
fl_status fl_check_fill(const fl_fill *fill, int64_t channels, fl_status status, fl_error *err);

/* The index of a name, or -1. */
ptrdiff_t fl_names_find(const fl_names *names, const char *name);

#endif
