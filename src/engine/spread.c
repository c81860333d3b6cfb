#include "engine/spread.h"

#include "engine/setup.h"

#include <string.h>

enum {
    LONGEST_RUN = 256, /* of neighbouring rows on one seat */
    RUNS_A_SEAT = 16   /* at least, so that a batch falls evenly */
};

/* From here on, a batch will have left the cache by the time that the consumer reads it. */
#define LARGE_BATCH_BYTES ((size_t)8 << 20)

void fl_spread_init(fl_spread *spread, const fl_supply *supply) {
    fl_dataset *data = spread->data = fl_dataset_retain(supply->data);
    spread->schedule = supply->schedule;
    fl_ticketer_init(&spread->ticketer, data->order, fl_dataset_length(data), supply->options.seed);
}

void fl_spread_free(fl_spread *spread) {
    fl_ticketer_free(&spread->ticketer);
    fl_dataset_release(spread->data);
}

fl_status fl_spread_job(fl_spread *spread, fl_cursor at, fl_job *job, fl_cursor *next,
                        fl_error *err) {
    if (!fl_schedule_step(&spread->schedule, at, job, next))
        return FL_END;
    const fl_order *order = spread->data->order;
    return order && order->batch_count ? fl_ticketer_expand(&spread->ticketer, job, err) : FL_OK;
}

/* The rank's lanes, end to end, are cut into equal shares. Only a lane that lies across a cut has
 * its runs of rows dealt to several seats. */
static int64_t seat_in_lane(const fl_spread *spread, const fl_job *job, const fl_ticket *ticket,
                            int64_t dealt, int64_t seats) {
    const fl_order *order = spread->data->order;
    int64_t lanes = order->lanes, ranks = spread->schedule.world_size;
    int64_t place = job->place + ticket->position - job->position;
    int64_t lane = (job->cycle % lanes * (order->length % lanes) + place) % lanes;
    return (lane / ranks * seats + dealt) / (lanes / ranks);
}

fl_status fl_spread_seat(fl_spread *spread, const fl_job *job, int64_t seats, fl_seating *out,
                         fl_error *err) {
    FL_TRY(fl_check_range("the number of workers", seats, 1, INT32_MAX, err));
    int64_t run = FL_MAX(FL_MIN(spread->data->rows / (seats * RUNS_A_SEAT), LONGEST_RUN), 1);
    fl_prepared *held = NULL;
    fl_status status = FL_OK;
    for (int64_t i = 0; i < job->count; i++) {
        fl_ticket ticket;
        status = fl_ticketer_issue(&spread->ticketer, &held, job, i, &ticket, err);
        if (status != FL_OK)
            break;
        int64_t seat = ticket.row / run % seats;
        if (spread->schedule.has_lanes)
            seat = seat_in_lane(spread, job, &ticket, seat, seats);
        out[i] = (fl_seating){seat, fl_dataset_id(spread->data, ticket.row), ticket.position};
    }
    fl_prepared_release(held);
    return status;
}

bool fl_spread_can_finish(const fl_dataset *data) {
    const fl_field_spec *spec = fl_schema_find(&data->schema, "image");
    return spec && fl_spec_is_fixed(spec) && spec->type.dtype == FL_UINT8 &&
           !data->batch_step_count;
}

fl_status fl_spread_row_type(const fl_op *last, fl_value *row, fl_error *err) {
    if (!last)
        return FL_OK;
    if (!last->type->ends_view || !last->type->reshape || !last->type->adjust)
        return fl_fail(err, FL_ERR_ARGUMENT, "%s is no conversion of pixels", last->name);
    FL_TRY(fl_check_image_type(row, last->field, err));
    return last->type->reshape(last, row, err);
}

static fl_status convert(const fl_op *last, const fl_value *pixels, void *out, bool is_large,
                         fl_arena *arena, fl_error *err) {
    fl_meter meter = {.stage = FL_STAGE_TRANSFORM, .since_ns = fl_now_ns()};
    fl_view view = {.arena = arena, .tools = {&meter, NULL}};
    fl_rng unused = {0};
    fl_value result;
    fl_arena_reset(arena);
    FL_TRY(fl_view_of_pixels(&view, pixels, last->field, err));
    FL_TRY(last->type->adjust(last, &view, &unused, err));
    return fl_view_finish(&view, out, is_large, &result, err);
}

static fl_value row_of(const fl_value *rows) {
    return fl_array_value(rows->dtype, rows->ndim - 1, rows->shape + 1, rows->data);
}

fl_status fl_spread_gather(const fl_op *last, const fl_value *part, const int64_t *places,
                           const fl_value *whole, fl_error *err) {
    fl_value from = row_of(part), made = from, to = row_of(whole);
    FL_TRY(fl_spread_row_type(last, &made, err));
    if (!fl_value_same_type(&made, &to))
        return fl_fail(err, FL_ERR_MISMATCH, "the parts of a batch have rows of %s and of %s",
                       fl_type_name(&made).text, fl_type_name(&to).text);
    for (int64_t i = 0; i < part->shape[0]; i++)
        FL_TRY(fl_check_range("a row's place", places[i], 0, whole->shape[0] - 1, err));

    fl_arena arena = {0};
    fl_status status = FL_OK;
    for (int64_t i = 0; status == FL_OK && from.size_bytes && i < part->shape[0]; i++) {
        from.data = (const uint8_t *)part->data + (size_t)i * from.size_bytes;
        void *out = (uint8_t *)whole->data + (size_t)places[i] * to.size_bytes;
        if (last)
            status = convert(last, &from, out, whole->size_bytes >= LARGE_BATCH_BYTES, &arena, err);
        else
            memcpy(out, from.data, from.size_bytes);
    }
    fl_arena_free(&arena);
    return status;
}
