#include "sources/files/images.h"

#include "io/providers/uri.h"
#include "io/store.h"
#include "sources/unicode.h"

#include <string.h>

fl_status fl_param_classes(const fl_param_input *in, fl_error *err) {
    if (!fl_argument_is_numeric(in->given) || in->given->count != 1)
        return fl_param_texts(in, err);
    *in->count = fl_argument_number(in->given, 0) != 0 ? FL_OWN_CLASSES : 0;
    return FL_OK;
}

fl_status fl_classes_take(fl_classes *classes, const char *const *names, size_t count,
                          fl_error *err) {
    if (names && !count)
        return fl_fail(err, FL_ERR_ARGUMENT,
                       "classes is empty; name the classes, or leave it out to have them found");
    for (size_t i = 0; names && i < count; i++) {
        if (!names[i])
            return fl_fail(err, FL_ERR_ARGUMENT, "class %zu has no name", i);
        int64_t label = fl_string_set_add(&classes->set, fl_slice_of(names[i]));
        if (label < 0)
            return fl_fail_memory(err);
        if ((size_t)label != i)
            return fl_fail(err, FL_ERR_ARGUMENT, "classes holds '%s' twice", names[i]);
    }
    return FL_OK;
}

fl_status fl_classes_take_sorted(fl_classes *classes, const fl_strings *names, fl_error *err) {
    const char **sorted = fl_sorted_names(names);
    if (!sorted)
        return fl_fail_memory(err);
    fl_status status = fl_classes_take(classes, sorted, names->count, err);
    fl_free((void *)sorted);
    return status;
}

fl_status fl_classes_publish(fl_classes *classes, fl_table *table, fl_error *err) {
    fl_strings *strings = &classes->set.strings;
    if (!strings->count)
        return FL_OK;
    fl_strings_shrink(strings);
    classes->names = (const char **)fl_alloc(strings->count, sizeof *classes->names);
    if (!classes->names)
        return fl_fail_memory(err);
    for (size_t i = 0; i < strings->count; i++)
        classes->names[i] = fl_strings_get(strings, i).data;
    table->classes = classes->names;
    table->class_count = strings->count;
    table->index_bytes += fl_strings_memory_bytes(strings) +
                          strings->count * sizeof *classes->names +
                          classes->set.slot_count * sizeof *classes->set.slots;
    return FL_OK;
}

void fl_classes_free(fl_classes *classes) {
    fl_string_set_free(&classes->set);
    fl_free((void *)classes->names);
}

fl_status fl_sample_append_file(fl_sample *sample, const char *name, const fl_slice *parts,
                                size_t count, fl_error *err) {
    const char *uri = fl_uri_join(parts[0], parts + 1, count - 1, sample->arena);
    if (!uri)
        return fl_fail_memory(err);
    return fl_sample_append_extent(sample, name,
                                   (fl_extent){.uri = uri, .size_bytes = FL_WHOLE_OBJECT}, err);
}

fl_status fl_sample_append_image(fl_sample *sample, const fl_slice *parts, size_t count,
                                 fl_error *err) {
    FL_TRY(fl_sample_append_file(sample, "image", parts, count, err));
    return fl_sample_set_file(sample, sample->fields[sample->count - 1].extent.uri, err);
}

fl_status fl_sample_set_file(fl_sample *sample, const char *uri, fl_error *err) {
    bool is_remote = fl_is_remote(uri);
    sample->file = is_remote ? uri : NULL;
    sample->key = is_remote ? fl_shown_uri(uri, sample->arena) : uri;
    return sample->key ? FL_OK : fl_fail_memory(err);
}

fl_status fl_sample_put_path(fl_sample *sample, const char *name, const char *uri, fl_error *err) {
    if (fl_is_remote(uri)) {
        fl_uri parts = fl_uri_split(uri);
        if (parts.options.size &&
            !(uri = fl_uri_with_options(&parts, fl_slice_of(""), sample->arena)))
            return fl_fail_memory(err);
    }
    return fl_sample_put(sample, name, fl_bytes_value(FL_KIND_TEXT, uri, strlen(uri)), err);
}
