#include "order/tickets.h"

#include "base/random.h"

void fl_ticketer_init(fl_ticketer *ticketer, const fl_order *order, int64_t length, uint64_t seed) {
    *ticketer = (fl_ticketer){.order = order,
                              .length = length,
                              .order_key = fl_hash_text(seed, "order"),
                              .draw_key = fl_hash_text(seed, "draws")};
    pthread_mutex_init(&ticketer->lock, NULL);
}

void fl_ticketer_free(fl_ticketer *ticketer) {
    fl_free(ticketer->listed[0].rows);
    fl_free(ticketer->listed[1].rows);
    pthread_mutex_destroy(&ticketer->lock);
}

static fl_status list_cycle(const fl_order *order, uint64_t key, struct fl_listed_cycle *listed,
                            int64_t cycle, fl_error *err) {
    if (listed->rows && listed->cycle == cycle)
        return FL_OK;
    if (!listed->rows)
        listed->rows = fl_alloc((size_t)order->length, sizeof *listed->rows);
    if (!listed->rows)
        return fl_fail_memory(err);
    listed->cycle = -1;
    FL_TRY(order->ops->list(order, key, listed->rows, err));
    listed->cycle = cycle;
    return FL_OK;
}

static fl_status find_row(fl_ticketer *ticketer, int64_t cycle, int64_t place, int64_t *row,
                          fl_error *err) {
    const fl_order *order = ticketer->order;
    if (!order) {
        *row = place;
        return FL_OK;
    }
    uint64_t key = fl_hash_add(ticketer->order_key, (uint64_t)cycle);
    if (order->ops->row) {
        *row = order->ops->row(order, key, place);
        return FL_OK;
    }
    struct fl_listed_cycle *listed = &ticketer->listed[cycle & 1];
    pthread_mutex_lock(&ticketer->lock);
    fl_status status = list_cycle(order, key, listed, cycle, err);
    if (status == FL_OK)
        *row = listed->rows[place];
    pthread_mutex_unlock(&ticketer->lock);
    return status;
}

fl_status fl_ticketer_issue(fl_ticketer *ticketer, const fl_job *job, int64_t index,
                            fl_ticket *ticket, fl_error *err) {
    int64_t cycle = job->cycle, place = job->place + index;
    if (!job->rows && place >= ticketer->length) {
        cycle += place / ticketer->length;
        place %= ticketer->length;
    }
    uint64_t key = fl_hash_add(fl_hash_add(ticketer->draw_key, (uint64_t)cycle), (uint64_t)place);
    *ticket = (fl_ticket){job->epoch, job->position + index, job->rows ? job->rows[index] : 0, key};
    return job->rows ? FL_OK : find_row(ticketer, cycle, place, &ticket->row, err);
}

fl_status fl_ticketer_replace(fl_ticketer *ticketer, const fl_job *job, int attempt,
                              fl_ticket *ticket, fl_error *err) {
    /* Attempts follow a permutation, so that a small dataset is searched whole. */
    uint64_t length = (uint64_t)ticketer->length;
    uint64_t place =
        fl_permute(fl_hash_text(ticket->random_key, "replace"), length, (uint64_t)attempt % length);
    int64_t cycle = job->cycle + (job->place + ticket->position - job->position) / ticketer->length;
    return find_row(ticketer, cycle, (int64_t)place, &ticket->row, err);
}
