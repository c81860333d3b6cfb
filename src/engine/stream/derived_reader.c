#include "engine/stream/derived_reader.h"

#include "pipeline/sample_record.h"
#include "pipeline/stream_pack.h"

/* An output counts as one *unit*, except a document to pack, which has one for each token. */
struct fl_derived_reader {
    const fl_shard_reader_spec *spec;
    fl_bundles bundles;
    fl_row_builder *row; /* NULL unless it packs */

    fl_derived_input *input; /* NULL, or it has an output left */
    int64_t input_units;     /* that were taken of that input */
    int64_t output_units;    /* and of its first output */
    int64_t unwanted_units;  /* that a reader before this one has given */
    fl_record_place at;      /* after the last unit that was taken */
    fl_record_place given;   /* after the last record */
    int64_t failures;        /* that were met since the row began */
};

fl_derived_reader *fl_derived_reader_create(fl_bundle_workers *workers,
                                            const fl_bundle_share *share,
                                            const fl_shard_reader_spec *spec) {
    fl_derived_reader *self = fl_alloc_zeroed(1, sizeof *self);
    if (!self)
        return NULL;
    fl_record_place from = self->given = spec->from;
    self->spec = spec;
    self->unwanted_units = from.skipped;
    self->bundles.workers = workers;
    self->bundles.share = share;
    self->bundles.input = (fl_shard_input){.spec = spec,
                                           .at = {.number = from.source_number,
                                                  .offset = from.offset,
                                                  .blanks = from.blanks,
                                                  .signature = from.signature}};
    const fl_derived_stream *stream = fl_as_derived_stream(spec->plan->table);
    if (stream->how->parse_row && !(self->row = fl_row_builder_create(stream->derived.op))) {
        fl_free(self);
        return NULL;
    }
    return self;
}

void fl_derived_reader_take_counters(fl_derived_reader *self, fl_counters *counters) {
    fl_counters_add(counters, &self->bundles.counters);
    self->bundles.counters = (fl_counters){0};
}

void fl_derived_reader_free(fl_derived_reader *self) {
    if (!self)
        return;
    fl_bundles_close(&self->bundles);
    fl_row_builder_free(self->row);
    fl_free(self);
}

static bool is_document(const fl_derived_reader *self, const fl_record *output) {
    return self->row && !fl_record_is_failure(output);
}

static int64_t units_left(const fl_derived_reader *self) {
    const fl_record *output = self->input->outputs;
    return is_document(self, output) ? fl_document_length(self->row, output) - self->output_units
                                     : 1;
}

/* Moves on within the first output. */
static void take_units(fl_derived_reader *self, int64_t count) {
    fl_derived_input *input = self->input;
    fl_record *output = input->outputs;
    bool is_whole = count == units_left(self);
    self->output_units = is_whole ? 0 : self->output_units + count;
    if (is_whole) {
        input->outputs = output->next;
        fl_record_release(output);
    }
    self->input_units = input->outputs ? self->input_units + count : 0;
    self->input = input->outputs ? input : NULL;
    self->at = input->outputs ? input->before : input->record->after;
    self->at.source_number = self->at.number;
    self->at.skipped = self->input_units;
}

static fl_status fail_changed(const fl_derived_reader *self, fl_error *err) {
    const fl_table *table = self->spec->plan->table;
    return fl_fail(err, FL_ERR_STATE,
                   "%s: the saved state goes on within a record, of which less comes now, so "
                   "samples would be lost or repeated. Use the same functions as before, or start "
                   "the epoch afresh with set_epoch",
                   table->ops->stream->shard_name(table, self->spec->shard));
}

/* Makes sure that there is an output to take. */
static fl_status find_output(fl_derived_reader *self, int64_t *filtered, fl_meter *meter,
                             fl_error *err) {
    while (!self->input) {
        fl_derived_input *input = NULL;
        fl_status status = fl_bundles_next(&self->bundles, &input, meter, err);
        FL_TRY(status == FL_END && self->unwanted_units ? fail_changed(self, err) : status);
        self->input = input->outputs ? input : NULL;
        if (!self->unwanted_units) {
            *filtered += input->filtered;
            continue;
        }
        for (int64_t count; self->input && self->unwanted_units; self->unwanted_units -= count) {
            count = FL_MIN(units_left(self), self->unwanted_units);
            take_units(self, count);
        }
        if (!self->input)
            return fail_changed(self, err);
    }
    return FL_OK;
}

/* Takes over a record, which may be NULL for lack of memory. */
static fl_status give(fl_derived_reader *self, fl_record *record, fl_record_place after,
                      fl_record **out, fl_error *err) {
    const fl_shard_reader_spec *spec = self->spec;
    if (!record)
        return fl_fail_memory(err);
    /* A state's number may be wrong, and must not overflow. */
    int64_t number = FL_MIN(self->given.number, INT64_C(1) << FL_RECORD_BITS);
    fl_status status =
        fl_shard_record_id(spec, number * spec->stride + spec->phase, &record->id, err);
    if (status != FL_OK) {
        fl_record_release(record);
        return status;
    }
    if (self->row)
        record->random_key = fl_hash_text(fl_hash_add(spec->draw_key, (uint64_t)record->id), "row");
    after.number = number + 1;
    record->after = self->given = after;
    self->failures = after.failures;
    *out = record;
    return FL_OK;
}

static bool is_in_row(const fl_derived_reader *self) {
    return self->row && fl_row_builder_length(self->row);
}

fl_status fl_derived_reader_next(fl_derived_reader *self, fl_record **out, int64_t *filtered,
                                 fl_meter *meter, fl_error *err) {
    for (;;) {
        fl_status status = find_output(self, filtered, meter, err);
        if (status == FL_END && is_in_row(self))
            return give(self, fl_row_builder_finish(self->row), self->at, out, err);
        FL_TRY(status);
        fl_record *output = self->input->outputs;
        if (is_document(self, output)) {
            int64_t count;
            FL_TRY(fl_row_builder_add(self->row, output, self->output_units, &count, err));
            take_units(self, count);
            if (fl_row_builder_is_full(self->row))
                return give(self, fl_row_builder_finish(self->row), self->at, out, err);
            continue;
        }
        fl_ref(&output->refs);
        take_units(self, 1);
        if (!is_in_row(self))
            return give(self, output, self->at, out, err);
        /* A failure in the midst of a row comes before that row, whose start stays the place. */
        fl_record_place after = self->given;
        after.failures = ++self->failures;
        if (after.failures > self->given.failures)
            return give(self, output, after, out, err);
        fl_record_release(output);
    }
}
