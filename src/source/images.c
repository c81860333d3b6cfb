#include "source/images.h"

#include <string.h>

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

fl_status fl_sample_append_image(fl_sample *sample, const fl_slice *parts, size_t count,
                                 fl_error *err) {
    size_t size_bytes = count;
    for (size_t i = 0; i < count; i++)
        size_bytes += parts[i].size;
    char *path = fl_arena_alloc(sample->arena, size_bytes, 1), *end = path;
    if (!path)
        return fl_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        memcpy(end, parts[i].data, parts[i].size);
        end += parts[i].size;
        *end++ = i + 1 < count ? '/' : '\0';
    }
    sample->key = path;
    return fl_sample_append_extent(sample, "image",
                                   (fl_extent){.uri = path, .size_bytes = FL_WHOLE_OBJECT}, err);
}
