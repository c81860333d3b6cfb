/* Lets a long wait end early: when its loader is closed, or when its user presses Ctrl-C. Whatever
 * may block a thread for long asks fl_check_interrupt() every FL_INTERRUPT_POLL_NS. */
#ifndef FL_BASE_INTERRUPT_H
#define FL_BASE_INTERRUPT_H

#include "base/error.h"
#include "base/thread.h"

#include <stdatomic.h>

#define FL_INTERRUPT_POLL_NS (50 * FL_NS_PER_MS)

/* FL_ERR_INTERRUPTED if this thread should stop waiting, or the failure of fl_io_pool_check(). Hold
 * no lock: it may run Python. */
fl_status fl_check_interrupt(fl_error *err);

/* From now on, this thread is interrupted once *flag is set. NULL undoes that. */
void fl_interrupt_on(const atomic_bool *flag);
/* For a language binding: what decides on the threads that have no flag. */
void fl_set_interrupt_check(bool (*is_interrupted)(void));

#endif
