/* Calling the caller's tokenizer. */
#ifndef FL_SOURCES_TEXT_TOKENIZER_H
#define FL_SOURCES_TEXT_TOKENIZER_H

#include "base/error.h"
#include "base/memory.h"

/* The ids of texts, end to end. A zeroed struct is empty. */
struct fl_token_sink {
    const fl_tokenizer *tokenizer; /* during a call */
    uint32_t *ids;
    size_t id_count, id_capacity;
    uint32_t *ends; /* of each text's ids */
    size_t count, capacity;
    size_t more_fields; /* a text gives this many results besides its ids, as a chat has labels */
};

fl_status fl_tokenizer_check(const fl_tokenizer *tokenizer, fl_error *err);
/* Appends the ids of every text. */
fl_status fl_tokenizer_run(const fl_tokenizer *tokenizer, const fl_value *texts, size_t count,
                           fl_token_sink *sink, fl_error *err);
/* Leaves it empty. */
void fl_token_sink_free(fl_token_sink *sink);

#endif
