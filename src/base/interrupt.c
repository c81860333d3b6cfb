#include "base/interrupt.h"

#include "base/io_pool.h"

static _Thread_local const atomic_bool *own_flag;
static bool (*_Atomic common_check)(void);

fl_status fl_check_interrupt(fl_error *err) {
    bool (*check)(void) = common_check;
    if (own_flag ? *own_flag : check && check())
        return fl_fail(err, FL_ERR_INTERRUPTED, "the wait was interrupted");
    return fl_io_pool_check(err);
}

void fl_interrupt_on(const atomic_bool *flag) {
    own_flag = flag;
}

void fl_set_interrupt_check(bool (*is_interrupted)(void)) {
    common_check = is_interrupted;
}
