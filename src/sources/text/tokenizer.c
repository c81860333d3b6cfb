#include "sources/text/tokenizer.h"

#include <inttypes.h>
#include <string.h>

static size_t count_added(const fl_tokenizer *tokenizer) {
    return (size_t)(tokenizer->bos >= 0) + (tokenizer->eos >= 0);
}

fl_status fl_tokenizer_check(const fl_tokenizer *tokenizer, fl_error *err) {
    if (!tokenizer->encode || !tokenizer->identity)
        return fl_fail(err, FL_ERR_ARGUMENT, "a tokenizer needs `encode` and `identity`");
    if (FL_MIN(tokenizer->bos, tokenizer->eos) < -1 ||
        FL_MAX(tokenizer->bos, tokenizer->eos) > UINT32_MAX)
        return fl_fail(err, FL_ERR_ARGUMENT, "bos and eos must be ids from 0 to %" PRIu32,
                       UINT32_MAX);
    if (tokenizer->max_length && tokenizer->max_length <= (int64_t)count_added(tokenizer))
        return fl_fail(err, FL_ERR_ARGUMENT, "a max_length of %" PRId64 " leaves no room for text",
                       tokenizer->max_length);
    return FL_OK;
}

fl_status fl_token_sink_add(fl_token_sink *sink, const uint32_t *ids, size_t count, fl_error *err) {
    const fl_tokenizer *tokenizer = sink->tokenizer;
    size_t added = count_added(tokenizer);
    size_t kept =
        tokenizer->max_length ? FL_MIN(count, (size_t)tokenizer->max_length - added) : count;
    if (kept > UINT32_MAX || sink->id_count + kept + added > UINT32_MAX)
        return fl_fail(err, FL_ERR_LIMIT, "a few texts gave more than %" PRIu32 " tokens",
                       UINT32_MAX);
    if (!fl_reserve(&sink->ids, &sink->id_capacity, sink->id_count + kept + 2, sizeof *ids) ||
        !fl_reserve(&sink->ends, &sink->capacity, sink->count + 1, sizeof *sink->ends))
        return fl_fail_memory(err);
    if (tokenizer->bos >= 0)
        sink->ids[sink->id_count++] = (uint32_t)tokenizer->bos;
    if (kept)
        memcpy(sink->ids + sink->id_count, ids, kept * sizeof *ids);
    sink->id_count += kept;
    if (tokenizer->eos >= 0)
        sink->ids[sink->id_count++] = (uint32_t)tokenizer->eos;
    sink->ends[sink->count++] = (uint32_t)sink->id_count;
    return FL_OK;
}

fl_status fl_tokenizer_run(const fl_tokenizer *tokenizer, const fl_value *texts, size_t count,
                           fl_token_sink *sink, fl_error *err) {
    size_t before = sink->count;
    sink->tokenizer = tokenizer;
    /* It may fill in the message alone, or nothing. */
    fl_error own;
    own.message[0] = '\0';
    fl_status status = tokenizer->encode(tokenizer->user, texts, count, sink, &own);
    own.message[sizeof own.message - 1] = '\0';
    if (status != FL_OK) {
        status = status < FL_ERR_ARGUMENT ? FL_ERR_CALLBACK : status;
        return fl_fail(err, status, "%s", own.message[0] ? own.message : "the tokenizer failed");
    }
    if (sink->count - before != count * (1 + sink->more_fields))
        return fl_fail(err, FL_ERR_ARGUMENT, "the tokenizer gave %zu results for %zu texts",
                       sink->count - before, count);
    return FL_OK;
}

void fl_token_sink_free(fl_token_sink *sink) {
    fl_free(sink->ids);
    fl_free(sink->ends);
    *sink = (fl_token_sink){0};
}
