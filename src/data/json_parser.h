/* JSON as Python's json module reads it, which includes NaN, Infinity and -Infinity. yajl does the
 * parsing; without it every function that returns a status gives FL_ERR_UNSUPPORTED.
 *
 * Errors give the cause and a byte near it, and none of the text. The caller adds the
 * file, and skips a byte order mark. */
#ifndef FL_DATA_JSON_PARSER_H
#define FL_DATA_JSON_PARSER_H

#include "base/arena.h"
#include "base/error.h"
#include "data/strings.h"

#define FL_JSON_MAX_DEPTH 200
/* Python's limit, past which it would refuse a value that had passed for good here. */
#define FL_JSON_MAX_INTEGER_DIGITS 4300

typedef enum fl_json_type {
    FL_JSON_NULL,
    FL_JSON_FALSE,
    FL_JSON_TRUE,
    FL_JSON_NUMBER,
    FL_JSON_STRING,
    FL_JSON_KEY,
    FL_JSON_OBJECT,
    FL_JSON_OBJECT_END,
    FL_JSON_ARRAY,
    FL_JSON_ARRAY_END,
} fl_json_type;

typedef struct fl_json_event {
    fl_json_type type;
    int depth;           /* the objects and arrays around it; 0 for the outermost brackets */
    fl_slice text;       /* a number as written, or a string or key without its escapes */
    uint64_t end_offset; /* just past it in the whole text */
} fl_json_event;

/* The event lasts until it returns. Any status but FL_OK ends the parse, and is passed on. */
typedef fl_status (*fl_json_handler)(void *user, const fl_json_event *event, fl_error *err);

/* A parser of one value that comes in pieces. It lies in `arena` and needs no freeing. It takes
 * 8 kB and a few times the longest string. `handler` may be NULL. After a failure it is spent. */
typedef struct fl_json_parser fl_json_parser;
fl_status fl_json_open(fl_arena *arena, fl_json_handler handler, void *user, fl_json_parser **out,
                       fl_error *err);
fl_status fl_json_feed(fl_json_parser *parser, fl_slice piece, fl_error *err);
/* Fails unless one whole value has come. */
fl_status fl_json_finish(fl_json_parser *parser, fl_error *err);

#endif
