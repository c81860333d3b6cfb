#include "base/error.h"

#include "base/handle.h"
#include "base/printable.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

static void append(char *message, size_t capacity, const char *text) {
    size_t used = strlen(message);
    size_t length = strnlen(text, capacity - used - 1);
    memcpy(message + used, text, length);
    message[used + length] = '\0';
}

void fl_error_set(fl_error *err, fl_status status, int os_error, const char *format, ...) {
    if (!err)
        return;
    /* An argument may be err->message itself. */
    char message[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    fl_drop_handles(message);
    if (os_error) {
        append(message, sizeof message, ": ");
        append(message, sizeof message, strerror(os_error));
    }
    *err = (fl_error){.status = status, .os_error = os_error};
    /* The message of a user's own exception keeps its lines. */
    fl_make_printable(message, status == FL_ERR_CALLBACK, err->message, sizeof err->message);
}

void fl_error_prefix(fl_error *err, const char *format, ...) {
    if (!err)
        return;
    char prefix[sizeof err->message], message[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(prefix, sizeof prefix, format, args);
    va_end(args);
    fl_drop_handles(prefix);
    fl_make_printable(prefix, false, message, sizeof message);
    append(message, sizeof message, err->message);
    memcpy(err->message, message, strlen(message) + 1);
}

/* Notices take no lock, so a fork can never leave one held. */
enum {
    NOTICE_SLOTS = 16,
    NOTICE_BYTES = 1024
};
enum {
    SLOT_EMPTY,
    SLOT_BUSY,
    SLOT_FULL
};

static struct {
    atomic_int state;
    _Atomic uint64_t serial;
    char text[NOTICE_BYTES];
} notices[NOTICE_SLOTS];
static _Atomic uint64_t next_serial;

static bool claim(int slot, int from) {
    return atomic_compare_exchange_strong(&notices[slot].state, &from, SLOT_BUSY);
}

void fl_notice(const char *format, ...) {
    for (int slot = 0; slot < NOTICE_SLOTS; slot++) {
        if (!claim(slot, SLOT_EMPTY))
            continue;
        char text[NOTICE_BYTES];
        va_list args;
        va_start(args, format);
        vsnprintf(text, sizeof text, format, args);
        va_end(args);
        fl_drop_handles(text);
        fl_make_printable(text, false, notices[slot].text, NOTICE_BYTES);
        notices[slot].serial = next_serial++;
        notices[slot].state = SLOT_FULL;
        return;
    }
}

bool fl_next_notice(char *text, size_t capacity) {
    int oldest;
    do {
        oldest = -1;
        for (int slot = 0; slot < NOTICE_SLOTS; slot++)
            if (notices[slot].state == SLOT_FULL &&
                (oldest < 0 || notices[slot].serial < notices[oldest].serial))
                oldest = slot;
        if (oldest < 0)
            return false;
    } while (!claim(oldest, SLOT_FULL));
    snprintf(text, capacity, "%s", notices[oldest].text);
    notices[oldest].state = SLOT_EMPTY;
    return true;
}
