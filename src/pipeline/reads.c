#include "pipeline/reads.h"

#include "io/fetch.h"

fl_status fl_load_own_chunk(fl_chunk_use *use, size_t *size_bytes, fl_io *io, fl_error *err) {
    const fl_chunk_key *key = &use->key;
    fl_arena arena = {0};
    fl_sample stored = {.arena = &arena};
    fl_status status = key->type->plan(key->owner, key->number, &stored, err);
    if (status == FL_OK)
        status = fl_fetch_sample(&stored, true, io, err);
    if (status == FL_OK)
        status =
            key->type->decode(key->owner, key->number, &stored, &use->decoded, size_bytes, err);
    use->is_own = use->is_ready = status == FL_OK;
    fl_arena_free(&arena);
    return status;
}

void fl_release_own_chunks(fl_sample *sample) {
    for (fl_chunk_use *use = sample->chunks; use; use = use->next) {
        if (use->is_own)
            use->key.type->release(use->key.owner, use->decoded);
        use->is_own = false;
    }
}

static fl_status read_round(fl_sample *sample, fl_meter *meter, fl_error *err) {
    if (fl_sample_needs_reads(sample))
        fl_meter_enter(meter, FL_STAGE_READ);
    for (fl_chunk_use *use = sample->chunks; use; use = use->next)
        if (!use->is_ready)
            FL_TRY(fl_load_own_chunk(use, &(size_t){0}, &meter->counters.io, err));
    return fl_fetch_sample(sample, true, &meter->counters.io, err);
}

fl_status fl_plan_compute(const fl_plan *plan, const fl_ticket *ticket, fl_sample *sample,
                          const fl_op_env *env, fl_error *err) {
    fl_thread_states states = {0};
    sample->thread_states = &states;
    fl_status status;
    do {
        status = read_round(sample, env->meter, err);
        if (status == FL_OK)
            status = fl_plan_run(plan, ticket, sample, &(fl_place){0}, env, err);
    } while (status == FL_PENDING);

    if (sample->chunks) {
        /* Its fields and its key may point into the chunks. */
        fl_sample borrowing = *sample;
        if (fl_sample_copy(sample, &borrowing, NULL) != FL_OK) {
            *sample = (fl_sample){.arena = borrowing.arena, .id = borrowing.id};
            status = fl_fail_memory(err);
        }
        fl_release_own_chunks(&borrowing);
        sample->chunks = NULL;
    }
    fl_thread_states_free(&states);
    sample->thread_states = NULL;
    return status;
}
