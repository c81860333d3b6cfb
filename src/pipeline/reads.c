#include "pipeline/reads.h"

#include "io/fetch.h"

fl_status fl_load_own_chunk(fl_chunk_use *use, size_t *size_bytes, fl_io *io, fl_error *err) {
    const fl_chunk_key *key = &use->key;
    fl_arena arena = {0};
    fl_sample stored = {.arena = &arena, .io = io};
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

static void release_last_chunks(fl_row_reader *reader) {
    fl_release_own_chunks(&(fl_sample){.chunks = reader->last_chunks});
    reader->last_chunks = NULL;
}

fl_status fl_row_reader_start(fl_row_reader *reader, const fl_plan *plan, int64_t id,
                              const fl_ticket *ticket, fl_error *err) {
    release_last_chunks(reader);
    reader->last_chunks = reader->sample.chunks;
    fl_arena *arena = &reader->arenas[reader->sample.arena == reader->arenas];
    fl_arena_reset(arena);
    reader->sample = (fl_sample){.arena = arena};
    reader->meter.stage = FL_STAGE_READ;
    return fl_plan_start(plan, id, ticket, NULL, &reader->sample, err);
}

static void take_last_chunks(fl_row_reader *reader) {
    for (fl_chunk_use *use = reader->sample.chunks; use; use = use->next) {
        for (fl_chunk_use *last = reader->last_chunks; last && !use->is_ready; last = last->next) {
            if (last->is_own && fl_same_chunk(last->key, use->key)) {
                use->decoded = last->decoded;
                use->is_own = use->is_ready = true;
                last->is_own = false;
            }
        }
    }
}

fl_status fl_row_reader_finish(fl_row_reader *reader, const fl_plan *plan, const fl_ticket *ticket,
                               fl_error *err) {
    fl_sample *sample = &reader->sample;
    sample->thread_states = &reader->states;
    fl_status status;
    do {
        take_last_chunks(reader);
        status = read_round(sample, &reader->meter, err);
        if (status == FL_OK)
            status = fl_plan_run(plan, ticket, sample, &(fl_place){0},
                                 &(fl_op_env){.meter = &reader->meter}, err);
    } while (status == FL_PENDING);
    return status;
}

void fl_row_reader_free(fl_row_reader *reader) {
    release_last_chunks(reader);
    fl_release_own_chunks(&reader->sample);
    fl_thread_states_free(&reader->states);
    fl_arena_free(&reader->arenas[0]);
    fl_arena_free(&reader->arenas[1]);
}
