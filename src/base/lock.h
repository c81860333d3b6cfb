/* Locks that threads share. The time under them bounds the speed-up on many cores, so nothing
 * under one does I/O, starts a thread, allocates much or runs the user's code. A build with
 * FL_LOCK_CHECKS asserts the first three. */
#ifndef FL_BASE_LOCK_H
#define FL_BASE_LOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FL_LARGE_ALLOCATION_BYTES ((size_t)64 << 10)

void fl_lock(pthread_mutex_t *lock);
void fl_unlock(pthread_mutex_t *lock);
/* Whether the calling thread holds any. */
bool fl_holds_lock(void);

/* A condition variable whose deadlines are on fl_now_ns()'s clock. Waking a thread is a system
 * call, so signal one after fl_unlock() wherever it is sure to outlive the call. */
void fl_cond_init(pthread_cond_t *cond);
void fl_cond_wait(pthread_cond_t *cond, pthread_mutex_t *lock);
/* False if the deadline, which may be FL_NEVER, has passed. */
bool fl_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock, int64_t deadline_ns);

#ifdef FL_LOCK_CHECKS
void fl_assert_unlocked(void);
#else
static inline void fl_assert_unlocked(void) {}
#endif

/* For benchmarks: turns the timing of all locks on or off. The result is the time that threads have
 * held any since the last call. */
int64_t fl_time_locks(bool is_on);

#endif
