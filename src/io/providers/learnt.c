#include "io/providers/learnt.h"

#include "base/hash.h"
#include "base/memory.h"

#include <string.h>

enum {
    SERVERS = 256,
    NOTE_SETS = 2048,
    NOTES_A_SET = 8
};

static fl_object_note notes[NOTE_SETS][NOTES_A_SET];
static uint64_t uses;

fl_server *fl_server_of(const fl_settings *settings, const fl_uri *uri) {
    static fl_server servers[SERVERS];
    uint64_t key = fl_hash_text(uri->is_s3, uri->is_s3 ? settings->endpoint : "");
    key = fl_hash_bytes(key, uri->host.data, uri->host.size);
    fl_server *found = &servers[key % SERVERS];
    if (found->key != key)
        *found = (fl_server){.key = key};
    return found;
}

fl_object_note *fl_object_note_find(uint64_t object) {
    fl_object_note *set = notes[object % NOTE_SETS];
    for (fl_object_note *each = set; each < set + NOTES_A_SET; each++) {
        if (each->used_at && each->object == object) {
            each->used_at = ++uses;
            return each;
        }
    }
    return NULL;
}

fl_object_note *fl_object_note_add(uint64_t object, fl_revision revision) {
    fl_object_note *note = fl_object_note_find(object), *set = notes[object % NOTE_SETS];
    if (note && memcmp(&note->revision, &revision, sizeof revision) == 0)
        return note;
    if (!note) {
        note = set;
        for (fl_object_note *each = set; each < set + NOTES_A_SET; each++)
            note = each->used_at < note->used_at ? each : note;
    }
    fl_free(note->target);
    *note = (fl_object_note){.object = object, .used_at = ++uses, .revision = revision};
    return note;
}

void fl_object_note_unlocate(fl_object_note *note) {
    fl_free(note->target);
    note->target = NULL;
    note->is_located = false;
}
