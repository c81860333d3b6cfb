#include "order/tickets.h"

#include "base/random.h"
#include "base/search.h"

enum {
    ATTEMPTS_IN_BATCH = 32
};

void fl_ticketer_init(fl_ticketer *ticketer, const fl_order *order, int64_t length, uint64_t seed) {
    *ticketer = (fl_ticketer){.order = order,
                              .length = length,
                              .order_key = fl_hash_text(seed, "order"),
                              .draw_key = fl_hash_text(seed, "draws")};
    pthread_mutex_init(&ticketer->lock, NULL);
    fl_cond_init(&ticketer->was_prepared);
}

struct fl_prepared {
    fl_refs refs;
    int64_t cycle;
    int64_t table[];
};

void fl_prepared_release(fl_prepared *prepared) {
    if (prepared && fl_unref(&prepared->refs))
        fl_free(prepared);
}

void fl_ticketer_free(fl_ticketer *ticketer) {
    fl_prepared_release(ticketer->prepared[0]);
    fl_prepared_release(ticketer->prepared[1]);
    pthread_cond_destroy(&ticketer->was_prepared);
    pthread_mutex_destroy(&ticketer->lock);
}

static fl_cycle cycle_of(const fl_ticketer *ticketer, int64_t number) {
    return (fl_cycle){number, ticketer->order_key,
                      fl_hash_add(ticketer->order_key, (uint64_t)number), NULL};
}

static fl_status prepare(const fl_order *order, const fl_cycle *cycle, fl_prepared **out,
                         fl_error *err) {
    fl_prepared *made = fl_alloc((size_t)order->table_count + 2, sizeof(int64_t));
    fl_status status =
        made ? order->ops->prepare(order, cycle, made->table, err) : fl_fail_memory(err);
    if (status == FL_OK) {
        made->refs = 1;
        made->cycle = cycle->number;
        *out = made;
    } else {
        fl_free(made);
    }
    return status;
}

static bool is_for(const fl_prepared *prepared, const fl_cycle *cycle) {
    return prepared && prepared->cycle == cycle->number;
}

/* The first thread that needs a cycle's table prepares it, and the others wait for that. */
static fl_status share_table(fl_ticketer *ticketer, const fl_cycle *cycle, fl_prepared **out,
                             fl_error *err) {
    fl_prepared **kept = &ticketer->prepared[cycle->number & 1];
    fl_status status = FL_OK;
    fl_lock(&ticketer->lock);
    while (!is_for(*kept, cycle) && ticketer->is_preparing)
        fl_cond_wait(&ticketer->was_prepared, &ticketer->lock);
    if (!is_for(*kept, cycle)) {
        fl_prepared *old = *kept, *made = *kept = NULL;
        ticketer->is_preparing = true;
        fl_unlock(&ticketer->lock);
        fl_prepared_release(old);
        status = prepare(ticketer->order, cycle, &made, err);
        fl_lock(&ticketer->lock);
        *kept = made;
        ticketer->is_preparing = false;
        pthread_cond_broadcast(&ticketer->was_prepared);
    }
    if (status == FL_OK)
        fl_ref(&(*out = *kept)->refs);
    fl_unlock(&ticketer->lock);
    return status;
}

/* Gives the cycle its table, which *held then keeps. */
static fl_status hold_table(fl_ticketer *ticketer, fl_cycle *cycle, fl_prepared **held,
                            fl_error *err) {
    if (!is_for(*held, cycle)) {
        fl_prepared_release(*held);
        *held = NULL;
        FL_TRY(share_table(ticketer, cycle, held, err));
    }
    cycle->table = (*held)->table;
    return FL_OK;
}

static fl_status find_row(fl_ticketer *ticketer, fl_prepared **held, int64_t number, int64_t place,
                          int64_t *row, fl_error *err) {
    const fl_order *order = ticketer->order;
    if (!order) {
        *row = place;
        return FL_OK;
    }
    fl_cycle cycle = cycle_of(ticketer, number);
    fl_prepared *own = NULL;
    if (order->ops->prepare)
        FL_TRY(hold_table(ticketer, &cycle, held ? held : &own, err));
    *row = order->ops->row(order, &cycle, place);
    fl_prepared_release(own);
    return FL_OK;
}

fl_status fl_ticketer_issue(fl_ticketer *ticketer, fl_prepared **held, const fl_job *job,
                            int64_t index, fl_ticket *ticket, fl_error *err) {
    int64_t distance = (job->picks ? job->picks[index] : index) * (job->skip + 1);
    *ticket = (fl_ticket){.epoch = job->epoch, .position = job->position + distance};
    if (job->records) {
        ticket->record = job->records->items[index];
        ticket->row = ticket->record->id;
        ticket->random_key = ticket->record->random_key;
        ticket->cycle_key = ticket->record->cycle_key;
        return FL_OK;
    }
    int64_t cycle = job->cycle, place = job->place + distance;
    if (!job->rows && place >= ticketer->length) {
        cycle += place / ticketer->length;
        place %= ticketer->length;
    }
    ticket->cycle_key = fl_hash_add(ticketer->draw_key, (uint64_t)cycle);
    ticket->random_key = fl_hash_add(ticket->cycle_key, (uint64_t)place);
    if (!job->rows)
        return find_row(ticketer, held, cycle, place, &ticket->row, err);
    ticket->row = job->rows[index];
    return FL_OK;
}

/* The rows of a planned batch are alike, and any other might break its budget of tokens. So `place`
 * serves only once the batch has been searched. */
static fl_status replace_in_batch(fl_ticketer *ticketer, int64_t number, int64_t failed_place,
                                  uint64_t key, int attempt, int64_t place, int64_t *row,
                                  fl_error *err) {
    const fl_order *order = ticketer->order;
    fl_cycle cycle = cycle_of(ticketer, number);
    fl_prepared *held = NULL;
    FL_TRY(hold_table(ticketer, &cycle, &held, err));
    const int64_t *start =
        cycle.table + fl_last_at_most(cycle.table, order->batch_count, failed_place);
    int64_t size = start[1] - start[0];
    if (attempt < FL_MIN(size, ATTEMPTS_IN_BATCH))
        place = start[0] + (int64_t)fl_permute(key, (uint64_t)size, (uint64_t)attempt);
    *row = order->ops->replacement
               ? order->ops->replacement(order, &cycle, failed_place, place, key, attempt)
               : order->ops->row(order, &cycle, place);
    fl_prepared_release(held);
    return FL_OK;
}

fl_status fl_ticketer_replace(fl_ticketer *ticketer, const fl_job *job, int attempt,
                              fl_ticket *ticket, fl_error *err) {
    /* Attempts follow a permutation, so that a small dataset is searched whole. */
    const fl_records *records = job->records;
    uint64_t length = (uint64_t)(records ? records->replacement_count : ticketer->length);
    uint64_t key = fl_hash_text(ticket->random_key, "replace");
    uint64_t place = fl_permute(key, length, (uint64_t)attempt % length);
    ticket->substitute_number = attempt + 1;
    if (records) {
        ticket->record = records->items[records->count + (int64_t)place];
        ticket->row = ticket->record->id;
        return FL_OK;
    }
    int64_t failed_place = job->place + ticket->position - job->position;
    int64_t cycle = job->cycle + failed_place / ticketer->length;
    if (ticketer->order && ticketer->order->batch_count)
        return replace_in_batch(ticketer, cycle, failed_place % ticketer->length, key, attempt,
                                (int64_t)place, &ticket->row, err);
    return find_row(ticketer, NULL, cycle, (int64_t)place, &ticket->row, err);
}

/* The samples from the start of cycle `number` to that of a batch, which may be in a later one. */
static fl_status count_samples(fl_ticketer *ticketer, int64_t number, int64_t batch, int64_t *out,
                               fl_error *err) {
    int64_t batches = ticketer->order->batch_count;
    if (__builtin_mul_overflow(batch / batches, ticketer->length, out) || *out > INT64_MAX / 2)
        return fl_fail(err, FL_ERR_ARGUMENT, "the position is out of range");
    if (batch % batches == 0)
        return FL_OK;
    fl_cycle cycle = cycle_of(ticketer, number + batch / batches);
    fl_prepared *held = NULL;
    FL_TRY(hold_table(ticketer, &cycle, &held, err));
    *out += cycle.table[batch % batches];
    fl_prepared_release(held);
    return FL_OK;
}

fl_status fl_ticketer_expand(fl_ticketer *ticketer, fl_job *job, fl_error *err) {
    int64_t origin, first, end;
    FL_TRY(count_samples(ticketer, job->cycle, job->place - job->position, &origin, err));
    FL_TRY(count_samples(ticketer, job->cycle, job->place, &first, err));
    FL_TRY(count_samples(ticketer, job->cycle, job->place + 1, &end, err));
    job->place = first;
    job->position = first - origin;
    job->count = job->is_filler ? 1 : end - first;
    return FL_OK;
}
