#include "sources/iterable.h"

#include "base/hash.h"
#include "sources/errors.h"

#include <inttypes.h>

typedef struct iterable_table {
    fl_table table;
    fl_iterable iterable;
    char *name;
} iterable_table;

typedef struct reader {
    const iterable_table *source;
    void *iterator;
    int64_t number, first_wanted;
    uint64_t hash; /* of the items so far */
} reader;

static fl_status open_reader(const fl_table *table, fl_stream_cycle cycle, fl_record_place from,
                             void **out, fl_error *err) {
    const iterable_table *source = (const iterable_table *)table;
    reader *self = *out = fl_clone(&(reader){source, NULL, 0, from.number, 0}, 1, sizeof *self);
    if (!self)
        return fl_fail_memory(err);
    fl_status status = source->iterable.open(source->iterable.user, cycle, &self->iterator, err);
    if (status != FL_OK)
        fl_free(self);
    return fl_error_in(source->name, status, err);
}

static fl_status next_item(void *user, fl_bytes *record, fl_record_place *after, fl_io *io,
                           fl_error *err) {
    (void)io;
    reader *self = user;
    do {
        fl_status status = self->source->iterable.next(self->iterator, record, err);
        if (status == FL_END && self->number < self->first_wanted)
            status = fl_fail(err, FL_ERR_STATE, "it ends before the place that the state names");
        if (status > FL_PENDING)
            fl_error_prefix(err, "%s, item %" PRId64 ": ", self->source->name, self->number);
        FL_TRY(status);
        self->hash = fl_hash_bytes(self->hash, record->data, record->size);
    } while (self->number++ < self->first_wanted);
    *after = (fl_record_place){.number = self->number, .signature = (int64_t)(self->hash >> 8)};
    return FL_OK;
}

static void close_reader(void *user) {
    reader *self = user;
    self->source->iterable.close(self->iterator);
    fl_free(self);
}

static fl_status parse_item(const fl_table *table, size_t shard, fl_record_place place,
                            fl_bytes record, fl_sample *sample, fl_error *err) {
    (void)table, (void)shard, (void)place;
    return fl_sample_append(sample, "item",
                            fl_bytes_value(FL_KIND_OPAQUE, record.data, record.size), err);
}

static const char *name_shard(const fl_table *table, size_t shard) {
    (void)shard;
    return ((const iterable_table *)table)->name;
}

static void close_table(fl_table *table) {
    iterable_table *self = (iterable_table *)table;
    self->iterable.release(self->iterable.user);
    fl_free(self->name);
}

fl_status fl_table_iterable(const char *name, const fl_iterable *iterable, fl_table **out,
                            fl_error *err) {
    static const fl_stream_ops stream = {.open_cycle = open_reader,
                                         .next = next_item,
                                         .close = close_reader,
                                         .parse = parse_item,
                                         .shard_name = name_shard};
    static const fl_table_ops ops = {
        .name = "from_python", .close = close_table, .stream = &stream};
    *out = NULL;
    iterable_table *self = fl_table_create(&ops, sizeof *self);
    if (!self) {
        iterable->release(iterable->user);
        return fl_fail_memory(err);
    }
    self->iterable = *iterable;
    self->table.location = self->name = fl_strdup(name);
    self->table.shard_count = 1;
    self->table.sharing = iterable->sharing;
    self->table.fingerprint = fl_hash_text(fl_hash_text(0, ops.name), name);
    return fl_table_conclude(self->name
                                 ? fl_schema_add(&self->table.schema, "item",
                                                 fl_bytes_value(FL_KIND_OPAQUE, NULL, 0), err)
                                 : fl_fail_memory(err),
                             self, out);
}
