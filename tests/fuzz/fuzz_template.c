/* The input is a template, a zero byte, and the value of every placeholder. */
#include "sources/files/template.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    fl_arena arena = {0};
    const char *text = fl_arena_copy(&arena, data, size_bytes);
    size_t skipped = FL_MIN(strlen(text) + 1, size_bytes);
    fl_slice values[FL_MAX_PLACEHOLDERS];
    for (size_t i = 0; i < FL_COUNT(values); i++)
        values[i] = (fl_slice){(const char *)data + skipped, size_bytes - skipped};
    fl_template form;
    fl_error err;
    char path[FL_FILLED_PATH_BYTES];
    if (fl_template_parse(text, &arena, &form, &err) == FL_OK &&
        fl_template_fill(&form, values, path, &err) == FL_OK && !strpbrk(text, "{}") &&
        strcmp(path, text) != 0)
        abort();
    fl_arena_free(&arena);
    return 0;
}
