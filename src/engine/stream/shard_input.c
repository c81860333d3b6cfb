#include "engine/stream/shard_input.h"

fl_status fl_shard_record_id(const fl_shard_reader_spec *spec, int64_t number, int64_t *out,
                             fl_error *err) {
    const fl_table *table = spec->plan->table;
    if (number >> FL_RECORD_BITS)
        return fl_fail(err, FL_ERR_LIMIT, "%s has more than 2^%d records; split it",
                       table->ops->stream->shard_name(table, spec->shard), FL_RECORD_BITS);
    *out = spec->plan->first_id + ((int64_t)spec->shard << FL_RECORD_BITS) + number;
    return FL_OK;
}

fl_status fl_shard_input_next(fl_shard_input *self, fl_record **out, fl_io *io, fl_error *err) {
    const fl_shard_reader_spec *spec = self->spec;
    const fl_table *table = fl_bottom_table(spec->plan->table);
    const fl_stream_ops *ops = table->ops->stream;
    *out = NULL;
    if (!self->shard) {
        void *shard;
        FL_TRY(ops->open_cycle ? ops->open_cycle(table, spec->cycle, self->at, &shard, err)
                               : ops->open(table, spec->shard, self->at, &shard, err));
        self->shard = shard;
    }
    int64_t number = self->at.number, id;
    bool is_own = number % spec->stride == spec->phase;
    fl_bytes bytes = {0};
    fl_record_place after;
    FL_TRY(!is_own && ops->skip ? ops->skip(self->shard, &after)
                                : ops->next(self->shard, &bytes, &after, io, err));
    self->at = after;
    if (!is_own)
        return FL_OK;
    FL_TRY(fl_shard_record_id(spec, number, &id, err));
    fl_record *record = *out = fl_record_create(bytes);
    if (!record)
        return fl_fail_memory(err);
    record->id = id;
    record->random_key = fl_hash_add(spec->draw_key, (uint64_t)id);
    record->offset = after.offset - FL_MIN(after.offset, bytes.size);
    record->after = after;
    if (ops->count_bytes)
        record->counted_bytes = ops->count_bytes(bytes);
    return FL_OK;
}

void fl_shard_input_close(fl_shard_input *self) {
    if (self->shard)
        fl_bottom_table(self->spec->plan->table)->ops->stream->close(self->shard);
    self->shard = NULL;
}
