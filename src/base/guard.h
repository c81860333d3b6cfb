/* Reading a mapped file that may be cut short, or lost by its server, without dying of SIGBUS.
 * Any thread.
 *
 * The kernel can make such a copy safely, but a system call takes as long as all the rest of a
 * window of tokens. So the first fl_guard_arm() installs a handler for SIGBUS. It takes only faults
 * inside fl_guard_run(), and passes every other on to the handler that was there before. A handler
 * that the program installs later stays, and the kernel makes the copies from then on. */
#ifndef FL_BASE_GUARD_H
#define FL_BASE_GUARD_H

#include "base/memory.h"

/* Whether the handler is in place now. It takes a system call, so ask once for many reads. */
bool fl_guard_arm(void);
/* A fault in a thread that blocks the signal ends the process, whatever the handler. So a thread
 * that goes by another's fl_guard_arm() must ask this too. */
bool fl_guard_takes_faults(void);

/* Calls `read`, and abandons it if it faults within `range`, which gives false. So it must take no
 * lock and allocate nothing. The guard must be armed. */
bool fl_guard_run(fl_bytes range, void (*read)(void *user), void *user);

/* False if the bytes are gone. */
bool fl_guard_copy(void *into, fl_bytes from, bool is_armed);

#endif
