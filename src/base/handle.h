/* A source's own storage options travel as a handle in each of its URIs, straight after the scheme:
 * s3://~0123456789abcdef@bucket/key. It means something only in this process, and is never shown.
 */
#ifndef FL_BASE_HANDLE_H
#define FL_BASE_HANDLE_H

#include <string.h>

enum {
    FL_HANDLE_BYTES = 18
};

/* The size of the handle that `text` starts with, or 0. */
static inline size_t fl_handle_bytes(const char *text) {
    return text[0] == '~' && strspn(text + 1, "0123456789abcdef") == FL_HANDLE_BYTES - 2 &&
                   text[FL_HANDLE_BYTES - 1] == '@'
               ? FL_HANDLE_BYTES
               : 0;
}

/* Cuts the handle out of each URI in a message. */
static inline void fl_drop_handles(char *message) {
    for (char *at = message; (at = strstr(at, "://"));) {
        at += 3;
        const char *rest = at + fl_handle_bytes(at);
        memmove(at, rest, strlen(rest) + 1);
    }
}

#endif
