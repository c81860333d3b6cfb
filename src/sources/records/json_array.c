/* A file that is one JSON array, a record an item. */
#include "sources/records/line.h"

#include <inttypes.h>

#define END_OF_FILE (-1)

static bool is_space(uint8_t byte) {
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

/* Moves *at to the next byte that is no white space and no part of a byte order mark. */
static fl_status next_mark(fl_input *input, uint64_t *at, int *mark, fl_error *err) {
    for (;; ++*at) {
        fl_bytes rest;
        FL_TRY(fl_input_look(input, *at, 3, &rest, err));
        *mark = rest.size ? rest.data[0] : END_OF_FILE;
        if (fl_starts_with_bom(rest))
            *at += 2;
        else if (!rest.size || !is_space(rest.data[0]))
            return FL_OK;
    }
}

static fl_status fail_cut(fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT, "the JSON array is not closed; was the copy cut short?");
}

static fl_status fail_unexpected(uint64_t at, const char *expected, fl_error *err) {
    return fl_fail(err, FL_ERR_CORRUPT, "the JSON array needs %s at byte %" PRIu64, expected, at);
}

/* Moves *at from the file's start, or from the end of an item, to the next item. */
static fl_status find_start(fl_input *input, uint64_t *at, fl_error *err) {
    int separator = *at ? ',' : '[', mark;
    FL_TRY(next_mark(input, at, &mark, err));
    bool is_separated = mark == separator;
    *at += is_separated;
    FL_TRY(next_mark(input, at, &mark, err));
    if (mark == END_OF_FILE)
        return fail_cut(err);
    if (mark != ']')
        return is_separated ? FL_OK : fail_unexpected(*at, "a comma", err);
    ++*at;
    FL_TRY(next_mark(input, at, &mark, err));
    if (mark == END_OF_FILE)
        return FL_END;
    return fl_fail(err, FL_ERR_CORRUPT,
                   "more follows the JSON array, at byte %" PRIu64
                   "; a file holds one array of objects, or one object a line",
                   *at);
}

static fl_status find_end(fl_input *input, uint64_t start, fl_bytes *item, fl_error *err) {
    size_t size = 0, depth = 0;
    bool is_in_string = false;
    while (size <= FL_MAX_RECORD_BYTES) {
        FL_TRY(fl_input_look(input, start, size + 1, item, err));
        if (item->size <= size)
            return fail_cut(err);
        for (; size < item->size; size++) {
            uint8_t byte = item->data[size];
            if (is_in_string) {
                size += byte == '\\';
                is_in_string = byte != '"';
            } else if (byte == '"') {
                is_in_string = true;
            } else if (byte == '{' || byte == '[') {
                depth++;
            } else if (depth ? (byte == '}' || byte == ']') && !--depth
                             : byte == ',' || byte == ']') {
                /* Only an object or an array ends with its own bracket. */
                item->size = size + (item->data[0] == '{' || item->data[0] == '[');
                return item->size ? FL_OK : fail_unexpected(start, "an item", err);
            }
        }
    }
    return fl_fail(err, FL_ERR_LIMIT, "it is longer than the limit of %" PRIu64 " bytes",
                   FL_MAX_RECORD_BYTES);
}

fl_status fl_frame_array_item(fl_input *input, uint64_t from, fl_record_frame *out, fl_bytes *item,
                              fl_error *err) {
    FL_TRY(find_start(input, &from, err));
    FL_TRY(find_end(input, from, item, err));
    *out = (fl_record_frame){.start = from, .end = from + item->size};
    return FL_OK;
}
