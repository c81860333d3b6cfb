#include "engine/jobs/state.h"

#include <inttypes.h>
#include <string.h>

enum {
    STATE_VERSION = 1
};
enum {
    VERSION,
    SEED,
    EPOCH,
    POSITION,
    LENGTH,
    FINGERPRINT,
    STEP,
    ORIGIN,
    LANES,
    RANK,
    WORLD_SIZE,
    ENDED,
    MARKS,
    BLOCKS,
    ROTATES,
    SHARD_SIZES,
    SHARD_CONTENTS,
    MEMBER_COUNT
};

static const struct {
    const char *name;
    uint64_t most;
} members[MEMBER_COUNT] = {
    {"version", UINT32_MAX},
    {"seed", UINT64_MAX},
    {"epoch", FL_MAX_EPOCH},
    {"position", FL_MAX_POSITION},
    {"length", FL_MAX_POSITION},
    {"fingerprint", UINT64_MAX},
    {"step", FL_MAX_POSITION},
    {"origin", FL_MAX_POSITION},
    {"lanes", FL_MAX_LANES},
    {"rank", INT32_MAX},
    {"world_size", INT32_MAX},
    {"ended", 1},
    {"marks", 0},
    {"blocks", 0},
    {"rotates", 1},
    {"sizes", UINT64_MAX},
    {"contents", UINT64_MAX},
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
    const char *start; /* NULL for a member that is absent */
    size_t length;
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
    *out = (token){*next, (size_t)(end - *next), is_string};
    *next = end;
    return is_string ? take_char(next, '"') : out->length > 0;
}

/* Finds the known members. False if the text is no flat JSON object. */
static bool split_members(const char *next, token values[MEMBER_COUNT]) {
    if (!take_char(&next, '{'))
        return false;
    if (take_char(&next, '}'))
        return true;
    do {
        token name, value;
        if (!take_token(&next, &name) || !take_char(&next, ':') || !take_token(&next, &value))
            return false;
        for (int i = 0; i < MEMBER_COUNT; i++)
            if (strlen(members[i].name) == name.length &&
                memcmp(members[i].name, name.start, name.length) == 0)
                values[i] = value;
    } while (take_char(&next, ','));
    return take_char(&next, '}') && take_char(&next, '\0');
}

static fl_status read_member(const token *values, int member, uint64_t *numbers, fl_error *err) {
    static const char digits[] = "0123456789abcdef";
    const token *value = &values[member];
    if (!value->start)
        return fl_fail(err, FL_ERR_STATE, "this is not a loader's state: it has no '%s'",
                       members[member].name);
    bool is_hash = member == FINGERPRINT || member >= SHARD_SIZES;
    uint64_t base = is_hash ? 16 : 10, number = 0;
    bool valid = value->length > 0 && value->is_string == is_hash;
    for (size_t i = 0; valid && i < value->length; i++) {
        const char *digit = memchr(digits, value->start[i], base);
        valid = digit && !__builtin_mul_overflow(number, base, &number) &&
                !__builtin_add_overflow(number, (uint64_t)(digit - digits), &number);
    }
    if (!valid || number > members[member].most)
        return fl_fail(err, FL_ERR_STATE, "the state is damaged: '%s' cannot be %.*s",
                       members[member].name, (int)FL_MIN(value->length, 40), value->start);
    numbers[member] = number;
    return FL_OK;
}

static fl_status check_same_run(const uint64_t *numbers, bool has_fixed_steps, const fl_state *own,
                                fl_error *err) {
    if (numbers[SEED] != own->seed)
        return fl_fail(err, FL_ERR_STATE,
                       "the state was saved with seed %" PRIu64 ", and this loader has %" PRIu64
                       "; pass the same seed",
                       numbers[SEED], own->seed);
    if (numbers[LENGTH] != (uint64_t)own->length && !own->world_size)
        return fl_fail(err, FL_ERR_STATE,
                       "the state belongs to another dataset: it had %" PRIu64
                       " samples, and this one has %" PRId64 ". To start its epoch afresh, use "
                       "set_epoch",
                       numbers[LENGTH], own->length);
    if (numbers[FINGERPRINT] != own->fingerprint)
        return fl_fail(err, FL_ERR_STATE,
                       "the state belongs to another dataset: the fingerprint of the rows, their "
                       "labels and the order differs. To start its epoch afresh, use set_epoch");
    if (has_fixed_steps != own->has_fixed_steps)
        return fl_fail(err, FL_ERR_STATE,
                       "the state was saved %s steps_per_epoch; make this loader the same way",
                       has_fixed_steps ? "with" : "without");
    return FL_OK;
}

static fl_status read_stream(const token *values, uint64_t *numbers, const fl_state *own,
                             fl_error *err) {
    for (int member = RANK; member < MARKS; member++)
        FL_TRY(read_member(values, member, numbers, err));
    for (int member = ROTATES; member < MEMBER_COUNT; member++)
        if (values[member].start)
            FL_TRY(read_member(values, member, numbers, err));
    if (numbers[WORLD_SIZE] != (uint64_t)own->world_size)
        return fl_fail(
            err, FL_ERR_STATE,
            "the state was saved on %" PRIu64 " rank(s), and a stream cannot go on with %" PRId64
            ". Index its shards to make it a table, or start the epoch afresh with set_epoch",
            numbers[WORLD_SIZE], own->world_size);
    if (numbers[ENDED] && own->has_fixed_steps)
        return fl_fail(err, FL_ERR_STATE, "the state is damaged: 'ended' cannot be 1");
    return FL_OK;
}

fl_status fl_state_read(const char *json, const fl_state *own, fl_state *out, fl_error *err) {
    token values[MEMBER_COUNT] = {{0}};
    uint64_t numbers[MEMBER_COUNT] = {0};
    bool is_flat = split_members(json, values);
    /* A later version may have another shape, and should be told apart from damage. */
    if (read_member(values, VERSION, numbers, NULL) == FL_OK && numbers[VERSION] != STATE_VERSION)
        return fl_fail(err, FL_ERR_STATE,
                       "the state has version %" PRIu64 ", and this Feedline reads version %d; "
                       "upgrade it",
                       numbers[VERSION], STATE_VERSION);
    if (!is_flat)
        return fl_fail(err, FL_ERR_STATE,
                       "this is not a loader's state, which is a flat JSON object");

    bool has_fixed_steps = values[STEP].start || values[ORIGIN].start;
    for (int member = 0; member < (has_fixed_steps ? LANES : STEP); member++)
        FL_TRY(read_member(values, member, numbers, err));
    FL_TRY(check_same_run(numbers, has_fixed_steps, own, err));
    if (own->world_size)
        FL_TRY(read_stream(values, numbers, own, err));
    else if (!has_fixed_steps && numbers[POSITION] > numbers[LENGTH])
        return fl_fail(err, FL_ERR_STATE, "the state is damaged: its position is past the end");
    if (own->lanes)
        FL_TRY(read_member(values, LANES, numbers, err));
    *out = *own;
    out->cursor = (fl_cursor){(int64_t)numbers[EPOCH], (int64_t)numbers[STEP],
                              (int64_t)numbers[POSITION], (int64_t)numbers[ORIGIN], numbers[ENDED]};
    out->lanes = (int64_t)numbers[LANES];
    out->rank = (int64_t)numbers[RANK];
    out->marks = (fl_slice){values[MARKS].start, values[MARKS].length};
    out->blocks = (fl_slice){values[BLOCKS].start, values[BLOCKS].length};
    out->rotates_shards = numbers[ROTATES] && has_fixed_steps && own->world_size > 1;
    out->shards = (fl_shards_identity){numbers[SHARD_SIZES], numbers[SHARD_CONTENTS]};
    return FL_OK;
}
