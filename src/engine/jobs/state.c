#include "engine/jobs/state.h"

#include <inttypes.h>
#include <string.h>

enum {
    STATE_VERSION = 1
};

void fl_state_write(const fl_state *state, fl_text *json) {
    const fl_cursor *at = &state->cursor;
    fl_text_add(
        json,
        "{\"version\": %d, \"seed\": %" PRIu64 ", \"epoch\": %" PRId64 ", \"position\": %" PRId64
        ", \"length\": %" PRId64 ", \"fingerprint\": \"%016" PRIx64 "\"",
        STATE_VERSION, state->seed, at->epoch, at->position, state->length, state->fingerprint);
    if (state->has_fixed_steps)
        fl_text_add(json, ", \"step\": %" PRId64 ", \"origin\": %" PRId64, at->step, at->origin);
    if (state->lanes)
        fl_text_add(json, ", \"lanes\": %" PRId64, state->lanes);
    if (state->rotates_shards)
        fl_text_add(json, ", \"rotates\": 1");
    if (state->shards.sizes)
        fl_text_add(json, ", \"sizes\": \"%08" PRIx64 "\", \"contents\": \"%08" PRIx64 "\"",
                    state->shards.sizes, state->shards.contents);
    if (state->world_size)
        fl_text_add(json, ", \"rank\": %" PRId64 ", \"world_size\": %" PRId64 ", \"ended\": %d",
                    state->rank, state->world_size, at->is_end);
}

typedef struct token {
    fl_slice text; /* with no data for a member that is absent */
    bool is_string;
} token;

static bool take_char(const char **next, char wanted) {
    *next += strspn(*next, " \t\r\n");
    bool is_there = **next == wanted;
    *next += is_there && wanted;
    return is_there;
}

static bool take_token(const char **next, token *out) {
    bool is_string = take_char(next, '"');
    const char *end = *next;
    if (!is_string)
        end += strcspn(end, "{}[]\",: \t\r\n");
    while (is_string && *end && *end != '"')
        end += *end == '\\' && end[1] ? 2 : 1;
    *out = (token){{*next, (size_t)(end - *next)}, is_string};
    *next = end;
    return is_string ? take_char(next, '"') : out->text.size > 0;
}

/* Finds the last member of that name, if there is one. False if the text is no flat JSON object. */
static bool find_member(const char *next, const char *wanted, token *out) {
    *out = (token){0};
    if (!take_char(&next, '{'))
        return false;
    if (take_char(&next, '}'))
        return true;
    do {
        token name, value;
        if (!take_token(&next, &name) || !take_char(&next, ':') || !take_token(&next, &value))
            return false;
        if (fl_slice_equals(name.text, fl_slice_of(wanted)))
            *out = value;
    } while (take_char(&next, ','));
    return take_char(&next, '}') && take_char(&next, '\0');
}

/* It keeps the first failure. */
typedef struct parser {
    const char *json;
    fl_status status;
    fl_error *err;
} parser;

static fl_slice text_of(const parser *self, const char *name) {
    token value;
    find_member(self->json, name, &value);
    return value.text;
}

/* A hash is a string in base 16, and any other number is bare and in base 10. */
static uint64_t parse_member(parser *self, const char *name, uint64_t base, uint64_t most) {
    static const char digits[] = "0123456789abcdef";
    token value;
    find_member(self->json, name, &value);
    uint64_t number = 0;
    bool is_valid = value.text.size > 0 && value.is_string == (base == 16);
    for (size_t i = 0; is_valid && i < value.text.size; i++) {
        const char *digit = memchr(digits, value.text.data[i], base);
        is_valid = digit && !__builtin_mul_overflow(number, base, &number) &&
                   !__builtin_add_overflow(number, (uint64_t)(digit - digits), &number);
    }
    if (self->status == FL_OK && !value.text.data)
        self->status =
            fl_fail(self->err, FL_ERR_STATE, "this is not a loader's state: it has no '%s'", name);
    else if (self->status == FL_OK && (!is_valid || number > most))
        self->status = fl_fail(self->err, FL_ERR_STATE, "the state is damaged: '%s' cannot be %.*s",
                               name, (int)FL_MIN(value.text.size, 40), value.text.data);
    return number;
}

static int64_t parse_count(parser *self, const char *name, int64_t most) {
    return (int64_t)parse_member(self, name, 10, (uint64_t)most);
}

static uint64_t parse_optional_hash(parser *self, const char *name) {
    return text_of(self, name).data ? parse_member(self, name, 16, UINT64_MAX) : 0;
}

static fl_status check_same_run(const fl_state *saved, const fl_state *own, fl_error *err) {
    if (saved->seed != own->seed)
        return fl_fail(err, FL_ERR_STATE,
                       "the state was saved with seed %" PRIu64 ", and this loader has %" PRIu64
                       "; pass the same seed",
                       saved->seed, own->seed);
    if (saved->length != own->length && !own->world_size)
        return fl_fail(err, FL_ERR_STATE,
                       "the state belongs to another dataset: it had %" PRId64
                       " samples, and this one has %" PRId64 ". To start its epoch afresh, use "
                       "set_epoch",
                       saved->length, own->length);
    if (saved->fingerprint != own->fingerprint)
        return fl_fail(err, FL_ERR_STATE,
                       "the state belongs to another dataset: the fingerprint of the rows, their "
                       "labels and the order differs. To start its epoch afresh, use set_epoch");
    if (saved->has_fixed_steps != own->has_fixed_steps)
        return fl_fail(err, FL_ERR_STATE,
                       "the state was saved %s steps_per_epoch; make this loader the same way",
                       saved->has_fixed_steps ? "with" : "without");
    return FL_OK;
}

static fl_status parse_stream(parser *self, const fl_state *own, fl_state *out) {
    out->rank = parse_count(self, "rank", INT32_MAX);
    out->world_size = parse_count(self, "world_size", INT32_MAX);
    out->cursor.is_end = parse_count(self, "ended", 1);
    out->rotates_shards = text_of(self, "rotates").data && parse_count(self, "rotates", 1) &&
                          own->has_fixed_steps && own->world_size > 1;
    out->shards.sizes = parse_optional_hash(self, "sizes");
    out->shards.contents = parse_optional_hash(self, "contents");
    out->marks = text_of(self, "marks");
    out->blocks = text_of(self, "blocks");
    FL_TRY(self->status);
    if (out->world_size != own->world_size)
        return fl_fail(
            self->err, FL_ERR_STATE,
            "the state was saved on %" PRId64 " rank(s), and a stream cannot go on with %" PRId64
            ". Index its shards to make it a table, or start the epoch afresh with set_epoch",
            out->world_size, own->world_size);
    if (out->cursor.is_end && own->has_fixed_steps)
        return fl_fail(self->err, FL_ERR_STATE, "the state is damaged: 'ended' cannot be 1");
    return FL_OK;
}

fl_status fl_state_read(const char *json, const fl_state *own, fl_state *out, fl_error *err) {
    parser self = {json, FL_OK, err};
    /* A later version may have another shape, and should be told apart from damage. */
    int64_t version = parse_count(&self, "version", UINT32_MAX);
    if (self.status == FL_OK && version != STATE_VERSION)
        return fl_fail(err, FL_ERR_STATE,
                       "the state has version %" PRId64 ", and this Feedline reads version %d; "
                       "upgrade it",
                       version, STATE_VERSION);
    if (!find_member(json, "", &(token){0}))
        return fl_fail(err, FL_ERR_STATE,
                       "this is not a loader's state, which is a flat JSON object");

    *out = (fl_state){.seed = parse_member(&self, "seed", 10, UINT64_MAX)};
    out->cursor.epoch = parse_count(&self, "epoch", FL_MAX_EPOCH);
    out->cursor.position = parse_count(&self, "position", FL_MAX_POSITION);
    out->length = parse_count(&self, "length", FL_MAX_POSITION);
    out->fingerprint = parse_member(&self, "fingerprint", 16, UINT64_MAX);
    out->has_fixed_steps = text_of(&self, "step").data || text_of(&self, "origin").data;
    if (out->has_fixed_steps) {
        out->cursor.step = parse_count(&self, "step", FL_MAX_POSITION);
        out->cursor.origin = parse_count(&self, "origin", FL_MAX_POSITION);
    }
    FL_TRY(self.status);
    FL_TRY(check_same_run(out, own, err));
    if (own->world_size)
        return parse_stream(&self, own, out);
    if (!out->has_fixed_steps && out->cursor.position > out->length)
        return fl_fail(err, FL_ERR_STATE, "the state is damaged: its position is past the end");
    out->lanes = own->lanes ? parse_count(&self, "lanes", FL_MAX_LANES) : 0;
    return self.status;
}
