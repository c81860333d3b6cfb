#include "sources/records/line.h"

#include "io/input.h"
#include "sources/slices.h"

const char *const fl_text_suffixes[] = {".txt", ".text", NULL};
const char *const fl_json_suffixes[] = {".jsonl", ".ndjson", ".json", NULL};

fl_slice fl_line_text(fl_bytes line) {
    while (fl_starts_with_bom(line))
        line = (fl_bytes){line.data + 3, line.size - 3};
    line.size -= line.size && line.data[line.size - 1] == '\n';
    /* There are two where Windows has written CRLF in text mode. */
    while (line.size && line.data[line.size - 1] == '\r')
        line.size--;
    return fl_as_slice(line);
}

bool fl_is_blank(fl_slice text) {
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != ' ' && text.data[i] != '\t' && text.data[i] != '\r')
            return false;
    return true;
}
