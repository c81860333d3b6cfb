/* The input is a pattern. No text that it stands for is longer than itself. */
#include "sources/shards/patterns.h"

#include <stdlib.h>
#include <string.h>

typedef struct tally {
    size_t longest, left;
} tally;

static fl_status visit(void *user, const char *text, fl_error *err) {
    (void)err;
    tally *count = user;
    if (strlen(text) > count->longest)
        abort();
    return --count->left ? FL_OK : FL_END;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    fl_arena arena = {0};
    fl_expand_braces(fl_arena_copy(&arena, data, size_bytes), visit, &(tally){size_bytes, 200},
                     NULL);
    fl_arena_free(&arena);
    return 0;
}
