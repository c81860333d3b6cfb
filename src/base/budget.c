#include "base/budget.h"

void fl_budget_init(fl_budget *budget) {
    *budget = (fl_budget){.limit_bytes = INT64_MAX};
    pthread_mutex_init(&budget->lock, NULL);
    fl_cond_init(&budget->has_room);
}

void fl_budget_free(fl_budget *budget) {
    pthread_cond_destroy(&budget->has_room);
    pthread_mutex_destroy(&budget->lock);
}

/* A waiter counts itself before it looks at the budget, and holds the lock until it sleeps. */
static void wake_waiters(fl_budget *budget) {
    if (!budget->waiting)
        return;
    fl_lock(&budget->lock);
    fl_unlock(&budget->lock);
    pthread_cond_broadcast(&budget->has_room);
}

void fl_budget_set_limit(fl_budget *budget, int64_t limit_bytes) {
    if (budget->limit_bytes != limit_bytes &&
        atomic_exchange(&budget->limit_bytes, limit_bytes) < limit_bytes)
        wake_waiters(budget);
}

static bool take_if_left(fl_budget *budget, int64_t size_bytes) {
    int64_t used_bytes = budget->used_bytes;
    while (size_bytes <= budget->limit_bytes - used_bytes)
        if (atomic_compare_exchange_weak(&budget->used_bytes, &used_bytes, used_bytes + size_bytes))
            return true;
    return false;
}

static bool overdraw(fl_budget *budget, const void *holder, int64_t size_bytes) {
    const void *current = NULL;
    if (holder && !atomic_compare_exchange_strong(&budget->overdrawn_by, &current, holder) &&
        current != holder)
        return false;
    budget->used_bytes += size_bytes;
    return true;
}

void fl_budget_take(fl_budget *budget, const void *holder, size_t size_bytes) {
    int64_t wanted = (int64_t)size_bytes;
    if (take_if_left(budget, wanted) || overdraw(budget, holder, wanted))
        return;
    fl_lock(&budget->lock);
    budget->waiting++;
    while (!take_if_left(budget, wanted) && !overdraw(budget, holder, wanted))
        fl_cond_wait(&budget->has_room, &budget->lock);
    budget->waiting--;
    fl_unlock(&budget->lock);
}

void fl_budget_give(fl_budget *budget, size_t size_bytes) {
    budget->used_bytes -= (int64_t)size_bytes;
    wake_waiters(budget);
}

void fl_budget_end_overdraft(fl_budget *budget, const void *holder) {
    const void *current = budget->overdrawn_by;
    if (current && (!holder || current == holder) &&
        atomic_compare_exchange_strong(&budget->overdrawn_by, &current, NULL))
        wake_waiters(budget);
}
