/* The input is a file of text to tokenize, which is read as lines and as JSON Lines. Every text
 * must be UTF-8, and plain lines hold no line feed. */
#include "sources/text/text_file.h"
#include "sources/unicode.h"

#include <stdlib.h>
#include <string.h>

static bool is_plain(fl_bytes head) {
    (void)head;
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    for (int is_json = 0; is_json < 2; is_json++) {
        fl_text_file file = {.json_key = is_json ? "text" : NULL};
        fl_error err = {0};
        fl_slice text;
        fl_status status = fl_input_over((fl_bytes){data, size_bytes},
                                         &(fl_input_options){.is_plain = is_plain, .is_text = true},
                                         &file.input, &err);
        while (status == FL_OK && (status = fl_text_file_next(&file, &text, &err)) == FL_OK)
            if (!fl_is_utf8(text) || (!is_json && memchr(text.data, '\n', text.size)))
                abort();
        if (status == FL_END ? file.offset != size_bytes && !fl_input_is_json_array(file.input)
                             : !err.message[0])
            abort();
        fl_text_file_close(&file);
    }
    return 0;
}
