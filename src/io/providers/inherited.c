#include "io/providers/inherited.h"

#include <string.h>

fl_status fl_inherited_init(fl_inherited *self, const fl_inherited_params *params, fl_error *err) {
    *self = (fl_inherited){.is_for_one = params->is_for_one};
    if (params->count &&
        !(self->from = fl_arena_alloc(&self->arena, params->count, sizeof *self->from)))
        return fl_fail_memory(err);
    for (size_t i = 0; i < params->count; i++) {
        const char *uri = fl_arena_copy(&self->arena, params->uris[i], strlen(params->uris[i]));
        if (!uri)
            return fl_fail_memory(err);
        self->from[self->count++] = fl_uri_split(uri);
    }
    return FL_OK;
}

fl_status fl_inherited_note(fl_inherited *self, const char *path, fl_error *err) {
    for (size_t i = 0; i < self->count; i++) {
        fl_uri *from = &self->from[i];
        if (from->host.size)
            continue;
        fl_uri named = fl_uri_split(path);
        if (!named.host.size || named.provider != from->provider)
            continue;
        const char *uri = fl_uri_with_options(&named, from->options, &self->arena);
        if (!uri)
            return fl_fail_memory(err);
        *from = fl_uri_split(uri);
        if (self->is_for_one) {
            self->from = from;
            self->count = 1;
        }
    }
    return FL_OK;
}

fl_status fl_inherited_apply(const fl_inherited *self, fl_slice *path, fl_arena *arena,
                             fl_error *err) {
    if (!self->count)
        return FL_OK;
    fl_uri named = fl_uri_split(path->data);
    for (const fl_uri *from = self->from; from < self->from + self->count; from++) {
        if (!fl_uri_may_inherit(&named, from))
            continue;
        const char *uri = fl_uri_with_options(&named, from->options, arena);
        if (!uri)
            return fl_fail_memory(err);
        *path = fl_slice_of(uri);
        break;
    }
    return FL_OK;
}

void fl_inherited_free(fl_inherited *self) {
    fl_arena_free(&self->arena);
}
