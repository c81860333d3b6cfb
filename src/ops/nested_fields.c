#include "ops/nested_fields.h"

#include "data/roles.h"
#include "sources/json.h"

#include <string.h>

enum {
    MOST_DEPTH = 12
};

/* An object or a list that is open. */
typedef struct container {
    bool is_list;
    char key[FL_MAX_NAME_BYTES + 1]; /* of the value that an object is at */
    int64_t count;
    fl_value first; /* a list's first item */
} container;

typedef struct json_walk {
    const char *name;
    fl_nested_visitor visit;
    void *user;
    container open[MOST_DEPTH];
} json_walk;

static fl_value type_of_list(const container *list) {
    int64_t shape[FL_MAX_DIMS] = {list->count};
    if (!list->count)
        return fl_array_value(FL_UINT8, 1, shape, NULL);
    if (list->first.kind != FL_KIND_ARRAY)
        return fl_bytes_value(list->first.kind, NULL, 0);
    int32_t ndim = FL_MIN(list->first.ndim + 1, FL_MAX_DIMS);
    memcpy(shape + 1, list->first.shape, (size_t)(ndim - 1) * sizeof *shape);
    return fl_array_value(FL_UINT8, ndim, shape, NULL);
}

static fl_status take_event(void *user, const fl_json_event *event, fl_error *err) {
    (void)err;
    json_walk *walk = user;
    if (event->depth >= MOST_DEPTH)
        return FL_OK;
    container *own = &walk->open[event->depth], *outer = event->depth ? own - 1 : own;
    fl_value type;
    switch (event->type) {
    case FL_JSON_OBJECT:
    case FL_JSON_ARRAY:
        own->is_list = event->type == FL_JSON_ARRAY;
        own->count = 0;
        return FL_OK;
    case FL_JSON_KEY: {
        size_t length = FL_MIN(event->text.size, (size_t)FL_MAX_NAME_BYTES);
        if (length)
            memcpy(outer->key, event->text.data, length);
        outer->key[length] = '\0';
        return FL_OK;
    }
    case FL_JSON_OBJECT_END:
        type = fl_bytes_value(FL_KIND_JSON, NULL, 0);
        break;
    case FL_JSON_ARRAY_END:
        type = type_of_list(own);
        break;
    case FL_JSON_STRING:
        type = fl_bytes_value(FL_KIND_TEXT, event->text.data, event->text.size);
        break;
    case FL_JSON_NULL:
        type = fl_bytes_value(FL_KIND_TEXT, NULL, 0);
        break;
    default:
        type = fl_array_value(FL_UINT8, 0, NULL, NULL);
    }
    if (!event->depth)
        walk->visit(walk->user, walk->name, &type);
    else if (!outer->is_list)
        walk->visit(walk->user, outer->key, &type);
    else if (!outer->count++)
        outer->first = type;
    return FL_OK;
}

/* Reads the outline that python/feedline/_base/outline.py puts after a pickle, and lays out. False
 * if there is none. */
static bool visit_outline(const char *name, const fl_value *value, fl_nested_visitor visit,
                          void *user) {
    static const char mark[8] = {'o', 'u', 't', 'l', 'i', 'n', 'e', '1'};
    uint32_t size_bytes;
    if (value->size_bytes < sizeof size_bytes + sizeof mark)
        return false;
    size_t before_bytes = value->size_bytes - sizeof size_bytes - sizeof mark;
    const uint8_t *end = (const uint8_t *)value->data + before_bytes;
    memcpy(&size_bytes, end, sizeof size_bytes);
    if (memcmp(end + sizeof size_bytes, mark, sizeof mark) != 0 || size_bytes > before_bytes)
        return false;
    for (const uint8_t *at = end - size_bytes; end - at > 2;) {
        uint8_t kind = at[0], ndim = at[1];
        size_t fixed_bytes = 2 + ndim * sizeof(uint32_t);
        if (kind > FL_KIND_JSON || ndim > FL_MAX_DIMS || fixed_bytes >= (size_t)(end - at))
            return false;
        const uint8_t *key = at + fixed_bytes, *key_end = memchr(key, 0, (size_t)(end - key));
        if (!key_end)
            return false;
        fl_value type = {.kind = (fl_kind)kind, .ndim = ndim};
        for (size_t i = 0; i < ndim; i++) {
            uint32_t side;
            memcpy(&side, at + 2 + i * sizeof side, sizeof side);
            type.shape[i] = side;
        }
        visit(user, *key ? (const char *)key : name, &type);
        at = key_end + 1;
    }
    return true;
}

fl_status fl_visit_nested(const char *name, const fl_value *value, fl_arena *scratch,
                          fl_nested_visitor visit, void *user, fl_error *err) {
    if (value->kind == FL_KIND_OPAQUE && visit_outline(name, value, visit, user))
        return FL_OK;
    if (value->kind == FL_KIND_JSON) {
        json_walk walk = {.name = name, .visit = visit, .user = user};
        fl_error cause = {0};
        fl_status status = fl_json_parse((fl_slice){value->data, value->size_bytes}, scratch,
                                         take_event, &walk, &cause);
        if (status == FL_OK)
            return FL_OK;
        if (status == FL_ERR_MEMORY)
            return fl_fail_memory(err);
    }
    const fl_member *members = value->data;
    size_t count = fl_member_count(value);
    for (size_t i = 0; i < count; i++)
        FL_TRY(fl_visit_nested(members[i].name ? members[i].name : name, &members[i].value, scratch,
                               visit, user, err));
    if (value->kind != FL_KIND_NULL)
        visit(user, name, value);
    return FL_OK;
}
