#include "sources/text/text_file.h"

#include "sources/json.h"
#include "sources/records/line.h"
#include "sources/slices.h"
#include "sources/unicode.h"

#include <inttypes.h>

static fl_status skip_mark(fl_text_file *file, fl_error *err) {
    fl_bytes head;
    FL_TRY(fl_input_look(file->input, 0, 4, &head, err));
    if (fl_starts_with_bom(head))
        file->offset = 3;
    if (fl_starts_as_wide_text(head))
        return fl_fail(err, FL_ERR_UNSUPPORTED, "this looks like UTF-16; save the file as UTF-8");
    return FL_OK;
}

static bool is_array(const fl_text_file *file) {
    return file->json_key && fl_input_is_json_array(file->input);
}

static fl_status next_item(fl_text_file *file, fl_slice *out, fl_error *err) {
    file->line++;
    fl_input_skip_to(file->input, file->offset);
    fl_record_frame frame;
    fl_bytes item;
    FL_TRY(fl_frame_array_item(file->input, file->offset, &frame, &item, err));
    file->offset = frame.end;
    *out = fl_as_slice(item);
    return FL_OK;
}

static fl_status next_line(fl_text_file *file, fl_slice *out, fl_error *err) {
    if (!file->line++)
        FL_TRY(skip_mark(file, err));
    fl_input_skip_to(file->input, file->offset);
    fl_bytes line;
    FL_TRY(fl_input_line(file->input, file->offset, FL_MAX_TEXT_LINE_BYTES, &line, err));
    file->offset += line.size;
    *out = fl_line_text(line);
    return FL_OK;
}

typedef struct json_search {
    fl_text_file *file;
    const char *line;
    bool is_at_key;
    uint64_t last_end; /* of the event before */
    fl_slice found;
} json_search;

static fl_status on_json(void *user, const fl_json_event *event, fl_error *err) {
    json_search *search = user;
    const char *key = search->file->json_key;
    if (search->is_at_key) {
        if (event->type != FL_JSON_STRING)
            return fl_fail(err, FL_ERR_CORRUPT, "its '%s' is not a string", key);
        fl_slice written = {search->line + search->last_end, event->end_offset - search->last_end};
        if (fl_json_has_lone_surrogate(written))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "its '%s' has half of a surrogate pair, which is no character", key);
        search->found.data =
            fl_arena_copy(&search->file->scratch, event->text.data, event->text.size);
        search->found.size = event->text.size;
        if (!search->found.data)
            return fl_fail_memory(err);
    }
    search->last_end = event->end_offset;
    search->is_at_key = event->type == FL_JSON_KEY && event->depth == 1 &&
                        fl_slice_equals(event->text, fl_slice_of(key));
    return FL_OK;
}

static fl_status take_string(fl_text_file *file, fl_slice *text, fl_error *err) {
    fl_arena_reset(&file->scratch);
    json_search search = {.file = file, .line = text->data};
    FL_TRY(fl_json_parse(*text, &file->scratch, on_json, &search, err));
    if (!search.found.data)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "it has no '%s'; name the text's key with field=", file->json_key);
    *text = search.found;
    return FL_OK;
}

static fl_status next_text(fl_text_file *file, fl_slice *out, fl_error *err) {
    do {
        FL_TRY(is_array(file) ? next_item(file, out, err) : next_line(file, out, err));
    } while (file->json_key && fl_is_blank(*out));
    if (file->json_key)
        FL_TRY(take_string(file, out, err));
    if (!fl_is_utf8(*out))
        return fl_fail(err, FL_ERR_CORRUPT,
                       "it is not valid UTF-8; was the file saved in another encoding?");
    return FL_OK;
}

fl_status fl_text_file_next(fl_text_file *file, fl_slice *out, fl_error *err) {
    fl_status status = next_text(file, out, err);
    if (status > FL_END)
        fl_error_prefix(err, "%s %" PRId64 ": ", is_array(file) ? "item" : "line", file->line);
    return status;
}

void fl_text_file_close(fl_text_file *file) {
    fl_input_close(file->input);
    fl_arena_free(&file->scratch);
}
