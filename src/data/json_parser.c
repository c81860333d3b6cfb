#include "data/json_parser.h"

#include <inttypes.h>
#include <string.h>

#ifdef FL_HAVE_JSON

#include <setjmp.h>
#include <yajl/yajl_parse.h>

#define BLOCK_HEADER_BYTES 16

struct fl_json_parser {
    fl_arena *arena;
    yajl_handle yajl;
    jmp_buf out_of_memory; /* yajl does not check its allocations */
    fl_json_handler handler;
    void *user;
    fl_error *err;
    fl_status status; /* of the last event */
    int depth;
    uint64_t offset;   /* of the bytes that yajl has now */
    bool is_synthetic; /* and those are not in the text */

    /* yajl knows no NaN or Infinity. They are found ahead of it, and it is given a 0 for each. */
    bool is_in_string, is_escaped;
    const char *word;
    size_t matched_bytes;
};

static void *reallocate(void *user, void *memory, size_t size_bytes) {
    fl_json_parser *parser = user;
    uint8_t *block = fl_arena_alloc(parser->arena, BLOCK_HEADER_BYTES + size_bytes, 1);
    if (!block)
        longjmp(parser->out_of_memory, 1);
    memcpy(block, &size_bytes, sizeof size_bytes);
    if (memory) {
        size_t old_bytes;
        memcpy(&old_bytes, (uint8_t *)memory - BLOCK_HEADER_BYTES, sizeof old_bytes);
        memcpy(block + BLOCK_HEADER_BYTES, memory, FL_MIN(old_bytes, size_bytes));
    }
    return block + BLOCK_HEADER_BYTES;
}

static void *allocate(void *user, size_t size_bytes) {
    return reallocate(user, NULL, size_bytes);
}

static void leave_to_arena(void *user, void *memory) {
    (void)user, (void)memory;
}

static uint64_t current_offset(const fl_json_parser *parser) {
    return parser->offset + (parser->is_synthetic ? 0 : yajl_get_bytes_consumed(parser->yajl));
}

static fl_status fail_at(const fl_json_parser *parser, uint64_t offset, const char *cause) {
    return fl_fail(parser->err, FL_ERR_CORRUPT, "invalid JSON near byte %" PRIu64 ": %.*s", offset,
                   (int)strcspn(cause, "\n"), cause);
}

static int emit(fl_json_parser *parser, fl_json_type type, const void *text, size_t size_bytes) {
    if (!parser->handler)
        return true;
    fl_json_event event = {type, parser->depth, {text, size_bytes}, current_offset(parser)};
    parser->status = parser->handler(parser->user, &event, parser->err);
    return parser->status == FL_OK;
}

static int on_null(void *user) {
    return emit(user, FL_JSON_NULL, "", 0);
}

static int on_boolean(void *user, int value) {
    return emit(user, value ? FL_JSON_TRUE : FL_JSON_FALSE, "", 0);
}

static bool is_overlong_integer(const char *text, size_t size_bytes) {
    size_t at = text[0] == '-';
    if (size_bytes - at <= FL_JSON_MAX_INTEGER_DIGITS)
        return false;
    while (at < size_bytes && text[at] >= '0' && text[at] <= '9')
        at++;
    return at == size_bytes;
}

static int on_number(void *user, const char *text, size_t size_bytes) {
    fl_json_parser *parser = user;
    if (is_overlong_integer(text, size_bytes)) {
        parser->status = fl_fail(parser->err, FL_ERR_LIMIT,
                                 "a JSON integer is past the limit of %d digits near byte %" PRIu64,
                                 FL_JSON_MAX_INTEGER_DIGITS, current_offset(parser));
        return false;
    }
    if (!parser->word || !parser->is_synthetic)
        return emit(parser, FL_JSON_NUMBER, text, size_bytes);
    if (size_bytes == 1)
        return emit(parser, FL_JSON_NUMBER, parser->word, parser->matched_bytes);
    if (size_bytes == 2 && text[0] == '-' && parser->word[0] == 'I')
        return emit(parser, FL_JSON_NUMBER, "-Infinity", parser->matched_bytes + 1);
    parser->status = fail_at(parser, parser->offset, "a malformed number");
    return false;
}

static int on_string(void *user, const unsigned char *text, size_t size_bytes) {
    return emit(user, FL_JSON_STRING, text, size_bytes);
}

static int on_key(void *user, const unsigned char *text, size_t size_bytes) {
    return emit(user, FL_JSON_KEY, text, size_bytes);
}

static int enter(fl_json_parser *parser, fl_json_type type) {
    if (parser->depth == FL_JSON_MAX_DEPTH) {
        parser->status = fl_fail(parser->err, FL_ERR_LIMIT,
                                 "JSON is nested more than %d deep near byte %" PRIu64,
                                 FL_JSON_MAX_DEPTH, current_offset(parser));
        return false;
    }
    int goes_on = emit(parser, type, "", 0);
    parser->depth++;
    return goes_on;
}

static int leave(fl_json_parser *parser, fl_json_type type) {
    parser->depth--;
    return emit(parser, type, "", 0);
}

static int on_object(void *user) {
    return enter(user, FL_JSON_OBJECT);
}

static int on_object_end(void *user) {
    return leave(user, FL_JSON_OBJECT_END);
}

static int on_array(void *user) {
    return enter(user, FL_JSON_ARRAY);
}

static int on_array_end(void *user) {
    return leave(user, FL_JSON_ARRAY_END);
}

static fl_status start(fl_json_parser *parser, fl_error *err) {
    static const yajl_callbacks callbacks = {.yajl_null = on_null,
                                             .yajl_boolean = on_boolean,
                                             .yajl_number = on_number,
                                             .yajl_string = on_string,
                                             .yajl_start_map = on_object,
                                             .yajl_map_key = on_key,
                                             .yajl_end_map = on_object_end,
                                             .yajl_start_array = on_array,
                                             .yajl_end_array = on_array_end};
    yajl_alloc_funcs memory = {allocate, reallocate, leave_to_arena, parser};
    if (setjmp(parser->out_of_memory))
        return fl_fail_memory(err);
    parser->yajl = yajl_alloc(&callbacks, &memory, parser);
    return FL_OK;
}

fl_status fl_json_open(fl_arena *arena, fl_json_handler handler, void *user, fl_json_parser **out,
                       fl_error *err) {
    *out = fl_arena_alloc(arena, 1, sizeof **out);
    if (!*out)
        return fl_fail_memory(err);
    **out = (fl_json_parser){.arena = arena, .handler = handler, .user = user};
    return start(*out, err);
}

/* Gives yajl some bytes, or the end if there are none. */
static fl_status pass(fl_json_parser *parser, const char *text, size_t size_bytes) {
    if (setjmp(parser->out_of_memory))
        return fl_fail_memory(parser->err);
    yajl_status status = size_bytes
                             ? yajl_parse(parser->yajl, (const unsigned char *)text, size_bytes)
                             : yajl_complete_parse(parser->yajl);
    if (status == yajl_status_ok)
        return FL_OK;
    if (status == yajl_status_client_canceled)
        return parser->status;
    if (!size_bytes)
        return fail_at(parser, parser->offset, "it ends before the value does");
    const char *message = (const char *)yajl_get_error(parser->yajl, 0, NULL, 0);
    const char *cause = strstr(message, ": ");
    return fail_at(parser, current_offset(parser), cause ? cause + 2 : message);
}

/* Returns what follows the closing quote, or `end`. */
static const char *skip_string(fl_json_parser *parser, const char *at, const char *end) {
    at += parser->is_escaped;
    const char *quote = memchr(at, '"', (size_t)(end - at)), *stop = quote ? quote : end;
    size_t backslashes = 0;
    while (stop - backslashes > at && *(stop - backslashes - 1) == '\\')
        backslashes++;
    parser->is_escaped = !quote && backslashes % 2;
    parser->is_in_string = !quote || backslashes % 2;
    return quote ? quote + 1 : end;
}

/* The bytes before the first that yajl must not see: a word, or a space that is none in JSON. */
static size_t count_plain(fl_json_parser *parser, fl_slice piece) {
    static const bool is_special[256] = {
        ['"'] = true, ['N'] = true, ['I'] = true, ['\f'] = true, ['\v'] = true};
    const char *at = piece.data, *end = at + piece.size;
    while (at < end) {
        if (parser->is_in_string) {
            at = skip_string(parser, at, end);
            continue;
        }
        while (at < end && !is_special[(uint8_t)*at])
            at++;
        if (at == end || *at != '"')
            break;
        parser->is_in_string = true;
        at++;
    }
    return (size_t)(at - piece.data);
}

static fl_status match_word(fl_json_parser *parser, char next) {
    if (!parser->word)
        parser->word = next == 'N' ? "NaN" : "Infinity";
    if (next != parser->word[parser->matched_bytes++])
        return fail_at(parser, parser->offset, "invalid char in json text.");
    parser->offset++;
    if (parser->word[parser->matched_bytes])
        return FL_OK;
    parser->is_synthetic = true;
    FL_TRY(pass(parser, "0 ", 2));
    parser->is_synthetic = false;
    parser->word = NULL;
    parser->matched_bytes = 0;
    return FL_OK;
}

fl_status fl_json_feed(fl_json_parser *parser, fl_slice piece, fl_error *err) {
    parser->err = err;
    while (piece.size) {
        size_t taken = parser->word ? 0 : count_plain(parser, piece);
        FL_TRY(taken ? pass(parser, piece.data, taken) : match_word(parser, piece.data[0]));
        parser->offset += taken;
        taken = FL_MAX(taken, 1);
        piece = (fl_slice){piece.data + taken, piece.size - taken};
    }
    return FL_OK;
}

fl_status fl_json_finish(fl_json_parser *parser, fl_error *err) {
    parser->err = err;
    /* yajl overlooks a string that opens after the value. */
    if (parser->word || parser->is_in_string)
        return fail_at(parser, parser->offset, "it ends before the value does");
    parser->is_synthetic = true;
    return pass(parser, NULL, 0);
}

#else

fl_status fl_json_open(fl_arena *arena, fl_json_handler handler, void *user, fl_json_parser **out,
                       fl_error *err) {
    (void)arena, (void)handler, (void)user;
    *out = NULL;
    return fl_json_finish(NULL, err);
}

fl_status fl_json_feed(fl_json_parser *parser, fl_slice piece, fl_error *err) {
    (void)piece;
    return fl_json_finish(parser, err);
}

fl_status fl_json_finish(fl_json_parser *parser, fl_error *err) {
    (void)parser;
    return fl_fail(err, FL_ERR_UNSUPPORTED,
                   "this build cannot read JSON; install libyajl-dev and build Feedline again");
}

#endif
