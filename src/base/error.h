/* Filling in an fl_error. Every function takes a NULL `err`. Messages and notices get their control
 * characters escaped here, so a name may be put into one as it is. */
#ifndef FL_BASE_ERROR_H
#define FL_BASE_ERROR_H

#include <feedline/feedline.h>

#define FL_PRINTF(text, first) __attribute__((format(printf, text, first)))

/* Returns from the caller with the status of `call`, unless that is FL_OK. */
#define FL_TRY(call)                                                                               \
    do {                                                                                           \
        fl_status tried_ = (call);                                                                 \
        if (tried_ != FL_OK)                                                                       \
            return tried_;                                                                         \
    } while (0)

void fl_error_set(fl_error *err, fl_status status, int os_error, const char *format, ...)
    FL_PRINTF(4, 5);

/* These are macros so that compilers and analysers see which status comes back. */
#define fl_fail(err, status, ...) (fl_error_set((err), (status), 0, __VA_ARGS__), (status))
/* Ends the message with ": " and the system's words for `os_error`. */
#define fl_fail_os(err, os_error, ...)                                                             \
    (fl_error_set((err), FL_ERR_IO, (os_error), __VA_ARGS__), FL_ERR_IO)
#define fl_fail_memory(err) fl_fail((err), FL_ERR_MEMORY, "out of memory")

/* Puts text in front of the message. */
void fl_error_prefix(fl_error *err, const char *format, ...) FL_PRINTF(2, 3);

/* Queues a line for fl_next_notice(). Any thread. When nobody reads them, later ones are lost. */
void fl_notice(const char *format, ...) FL_PRINTF(1, 2);

#endif
