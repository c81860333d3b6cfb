#include "base/guard.h"

#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct guarded_read {
    fl_bytes range;
    sigjmp_buf escape;
} guarded_read;

static _Thread_local guarded_read *volatile current;
static struct sigaction previous;

static void pass_on(int number, siginfo_t *info, void *context) {
    bool was_sent = info->si_code <= 0;
    if (previous.sa_handler == SIG_IGN && was_sent)
        return;
    bool is_fatal = previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN;
    if (is_fatal || (unsigned)previous.sa_flags & SA_RESETHAND)
        signal(number, SIG_DFL);
    /* A fault comes again by itself, with its own address. */
    if (is_fatal && was_sent)
        raise(number);
    else if (!is_fatal && previous.sa_flags & SA_SIGINFO)
        previous.sa_sigaction(number, info, context);
    else if (!is_fatal)
        previous.sa_handler(number);
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    guarded_read *read = info->si_code > 0 ? current : NULL;
    /* A vector may start before the range, and the fault may be reported by its page. */
    const uintptr_t slack = 65536;
    if (read &&
        (uintptr_t)info->si_addr + slack - (uintptr_t)read->range.data < read->range.size + slack)
        siglongjmp(read->escape, 1);
    pass_on(number, info, context);
}

static void install(void) {
    /* SIGBUS stays unblocked in the handler, so that the jump need not restore the mask. */
    struct sigaction action = {.sa_sigaction = on_bus_error,
                               .sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK | SA_RESTART};
    sigemptyset(&action.sa_mask);
    if (sigaction(SIGBUS, NULL, &previous) == 0)
        sigaction(SIGBUS, &action, NULL);
}

static bool is_installed(void) {
    struct sigaction now;
    return sigaction(SIGBUS, NULL, &now) == 0 && now.sa_flags & SA_SIGINFO &&
           now.sa_sigaction == on_bus_error;
}

/* The library may be unloaded. */
__attribute__((destructor)) static void uninstall(void) {
    if (is_installed())
        sigaction(SIGBUS, &previous, NULL);
}

bool fl_guard_takes_faults(void) {
    static _Thread_local int answer; /* 0 until it is known */
    sigset_t blocked;
    if (!answer && pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0)
        answer = sigismember(&blocked, SIGBUS) ? -1 : 1;
    return answer > 0;
}

bool fl_guard_arm(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install);
    return fl_guard_takes_faults() && is_installed();
}

bool fl_guard_run(fl_bytes range, void (*read)(void *user), void *user) {
    guarded_read self;
    self.range = range;
    if (sigsetjmp(self.escape, 0)) {
        current = NULL;
        return false;
    }
    current = &self;
    atomic_signal_fence(memory_order_seq_cst);
    read(user);
    atomic_signal_fence(memory_order_seq_cst);
    current = NULL;
    return true;
}

typedef struct copy {
    void *into;
    fl_bytes from;
} copy;

static void run_copy(void *user) {
    const copy *self = user;
    memcpy(self->into, self->from.data, self->from.size);
}

/* 0, or an errno value. */
static int copy_by_kernel(copy self) {
#ifdef __linux__
    for (size_t done = 0; done < self.from.size;) {
        struct iovec into = {(uint8_t *)self.into + done, self.from.size - done};
        struct iovec from = {(uint8_t *)self.from.data + done, into.iov_len};
        ssize_t got = process_vm_readv(getpid(), &into, 1, &from, 1, 0);
        if (got <= 0)
            return got ? errno : EFAULT;
        done += (size_t)got;
    }
    return 0;
#else
    (void)self;
    return ENOSYS;
#endif
}

/* Slower still, for a sandbox that forbids the other. */
static bool copy_by_pipe(copy self) {
    const size_t step_bytes = 4096; /* any pipe holds this much */
    int ends[2];
    if (pipe(ends) != 0)
        return false;
    bool is_whole = true;
    for (size_t done = 0; is_whole && done < self.from.size; done += step_bytes) {
        size_t size_bytes = FL_MIN(self.from.size - done, step_bytes);
        is_whole = write(ends[1], self.from.data + done, size_bytes) == (ssize_t)size_bytes &&
                   read(ends[0], (uint8_t *)self.into + done, size_bytes) == (ssize_t)size_bytes;
    }
    close(ends[0]);
    close(ends[1]);
    return is_whole;
}

bool fl_guard_copy(void *into, fl_bytes from, bool is_armed) {
    copy self = {into, from};
    if (!from.size)
        return true;
    if (is_armed)
        return fl_guard_run(from, run_copy, &self);
    int failure = copy_by_kernel(self);
    return !failure || (failure != EFAULT && copy_by_pipe(self));
}
