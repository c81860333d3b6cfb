/* The methods of the registry: the functions that make a dataset of others, by name. */
#include "pipeline/dataset.h"

/* Each method has some of these parameters. */
typedef struct method_params {
    const void *items; /* indices, flags or weights */
    size_t item_count;
    const char **fields;
    size_t field_count;
    const char *field, *name;
    int64_t size;
    bool drop_last, replacement;
    fl_callback filter;
    double repeats, min_seconds, max_seconds;
    fl_length_filter lengths;
    fl_window_options window;
    fl_step_cache_options cache;
} method_params;

static const method_params defaults = {.max_seconds = INFINITY,
                                       .lengths = FL_LENGTH_FILTER_INIT,
                                       .window = FL_WINDOW_OPTIONS_INIT,
                                       .cache = FL_STEP_CACHE_OPTIONS_INIT};

#define PARAM(name, type, member, ...)                                                             \
    { name, fl_param_##type, FL_AT(method_params, member), __VA_ARGS__ }
#define VECTOR(name, item_type)                                                                    \
    { name, fl_param_vector, FL_LIST_AT(method_params, items, item_count), .dtype = (item_type) }
#define FIELDS                                                                                     \
    { "fields", fl_param_texts, FL_LIST_AT(method_params, fields, field_count) }

/* Registers a method, and starts the function that makes its dataset of `call` and `params`. */
#define METHOD(id, several, ...)                                                                   \
    static fl_status make_##id(method_params *, const fl_method_call *, fl_dataset **,             \
                               fl_error *);                                                        \
    static fl_status call_##id(void *params, const fl_method_call *call, fl_dataset **out,         \
                               fl_error *err) {                                                    \
        return make_##id(params, call, out, err);                                                  \
    }                                                                                              \
    static const fl_method_type id##_method = {                                                    \
        #id, FL_PARAMS(__VA_ARGS__), sizeof defaults, &defaults, several, call_##id};              \
    FL_REGISTER_METHOD(id##_method);                                                               \
    static fl_status make_##id(method_params *params, const fl_method_call *call,                  \
                               fl_dataset **out, fl_error *err)

METHOD(concat, true, {0}) {
    (void)params;
    return fl_dataset_concat(call->inputs, call->input_count, out, err);
}

METHOD(mix, true, VECTOR("weights", FL_FLOAT64), PARAM("num_samples", integer, size, )) {
    if (params->item_count != call->input_count)
        return fl_fail(err, FL_ERR_ARGUMENT, "mix: there are %zu weights for %zu datasets",
                       params->item_count, call->input_count);
    return fl_dataset_mix(call->inputs, params->items, call->input_count, params->size, out, err);
}

METHOD(select, false, VECTOR("indices", FL_INT64)) {
    return fl_dataset_select(call->data, params->items, params->item_count, out, err);
}

METHOD(keep_rows, false, VECTOR("keeps", FL_BOOL)) {
    if (params->item_count != (size_t)call->data->rows)
        return fl_fail(err, FL_ERR_ARGUMENT, "the data has changed since it was filtered");
    return fl_dataset_keep_rows(call->data, params->items, out, err);
}

METHOD(filter, false, PARAM("name", text, name, .is_required = true),
       PARAM("filter", callback, filter, .is_required = true)) {
    fl_callback filter = params->filter;
    filter.retain(filter.user);
    return fl_dataset_filter(call->data, params->name, (fl_filter_fn)filter.function,
                             filter.release, filter.user, NULL, out, err);
}

METHOD(filter_length, false, FIELDS, PARAM("minimum", integer, lengths.minimum, ),
       PARAM("maximum", integer, lengths.maximum, ),
       PARAM("ratio", number, lengths.ratio, 1, INFINITY)) {
    params->lengths.fields = params->fields;
    params->lengths.field_count = params->field_count;
    return fl_dataset_filter_length(call->data, &params->lengths, out, err);
}

METHOD(filter_duration, false, PARAM("minimum", number, min_seconds, ),
       PARAM("maximum", number, max_seconds, )) {
    return fl_dataset_filter_duration(call->data, params->min_seconds, params->max_seconds, out,
                                      err);
}

METHOD(shuffle, false, PARAM("window", integer, window.window, ),
       PARAM("lanes", integer, window.lanes, ),
       PARAM("window_bytes", integer, window.window_bytes, )) {
    return params->window.window || call->data->is_stream
               ? fl_dataset_shuffle_window(call->data, &params->window, out, err)
               : fl_dataset_shuffle(call->data, out, err);
}

METHOD(weighted, false, VECTOR("weights", FL_FLOAT64),
       PARAM("num_samples", integer, size, 1, INFINITY),
       PARAM("replacement", flag, replacement, )) {
    return fl_dataset_weighted(call->data, params->items, params->item_count, params->size,
                               params->replacement, out, err);
}

METHOD(balanced, false, PARAM("by", text, field, .is_required = true)) {
    return fl_dataset_balanced(call->data, params->field, out, err);
}

METHOD(repeated_augmentation, false, PARAM("num_repeats", number, repeats, .is_required = true),
       PARAM("num_samples", integer, size, 1, INFINITY)) {
    return fl_dataset_repeated_augmentation(call->data, params->repeats, params->size, out, err);
}

METHOD(cache, false, PARAM("store", choice, cache.store, FL_CHOICES("auto", "disk", "memory")),
       PARAM("limit", integer, cache.limit_bytes, ), PARAM("key", text, cache.key, )) {
    return fl_dataset_cache(call->data, &params->cache, out, err);
}

METHOD(batch, false, PARAM("size", integer, size, ), PARAM("drop_last", flag, drop_last, ),
       PARAM("by", text, field, )) {
    return params->field ? fl_dataset_batch_groups(call->data, params->size, params->drop_last,
                                                   params->field, out, err)
                         : fl_dataset_batch(call->data, params->size, params->drop_last, out, err);
}

METHOD(bucket, false, PARAM("max_tokens", integer, size, ), FIELDS) {
    return fl_dataset_bucket(call->data, params->size, params->fields, params->field_count, out,
                             err);
}

METHOD(bucket_seconds, false, PARAM("max_seconds", number, max_seconds, .is_required = true)) {
    return fl_dataset_bucket_seconds(call->data, params->max_seconds, out, err);
}
