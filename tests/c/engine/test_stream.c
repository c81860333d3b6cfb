/* Streams and the orders that plan, under the sanitizers and with failing allocations. */
#include "pipeline/derived.h"
#include "pipeline/flat_map.h"
#include "support/check.h"

#include <string.h>

enum {
    SHARDS = 5,
    ROWS = 40,
    BATCH_SIZE = 6
};

static fl_error err;

/* A source whose record n of shard s holds 100 s + n, and whose shard s has 3 + 4 s records. */
typedef struct counter {
    int64_t next, end, value;
} counter;

static fl_status open_counter(const fl_table *table, size_t shard, fl_record_place from, void **out,
                              fl_error *error) {
    (void)table;
    int64_t first = 100 * (int64_t)shard;
    *out = fl_clone(&(counter){first + from.number, first + 3 + 4 * (int64_t)shard, 0}, 1,
                    sizeof(counter));
    return *out ? FL_OK : fl_fail_memory(error);
}

static fl_status count_on(void *reader, fl_bytes *record, fl_record_place *after, fl_io *io,
                          fl_error *error) {
    (void)io, (void)error;
    counter *self = reader;
    if (self->next >= self->end)
        return FL_END;
    self->value = self->next++;
    *record = (fl_bytes){(const uint8_t *)&self->value, sizeof self->value};
    *after = (fl_record_place){.number = self->next % 100};
    return FL_OK;
}

static fl_status parse_value(const fl_table *table, size_t shard, fl_record_place place,
                             fl_bytes record, fl_sample *sample, fl_error *error) {
    (void)table;
    if (shard == 2 && place.number == 4)
        return fl_fail(error, FL_ERR_CORRUPT, "a bad sample");
    return fl_sample_append(sample, "x", fl_array_value(FL_INT64, 0, NULL, record.data), error);
}

static const char *name_shard(const fl_table *table, size_t shard) {
    (void)table, (void)shard;
    return "a shard";
}

static void close_table(fl_table *table) {
    (void)table;
}

static fl_status make_stream(fl_dataset **out) {
    static const fl_stream_ops stream = {.open = open_counter,
                                         .next = count_on,
                                         .close = fl_free,
                                         .parse = parse_value,
                                         .shard_name = name_shard};
    static const fl_table_ops ops = {.name = "counter", .close = close_table, .stream = &stream};
    fl_table *table = fl_table_create(&ops, sizeof *table);
    fl_status status =
        table ? fl_schema_add(&table->schema, "x", fl_array_value(FL_INT64, 0, NULL, NULL), &err)
              : FL_ERR_MEMORY;
    if (status == FL_OK)
        table->shard_count = SHARDS;
    else
        fl_table_release(table);
    return fl_dataset_adopt_table(status, table, out, &err);
}

static fl_status make_table(fl_dataset **out) {
    static int64_t values[ROWS];
    for (int64_t i = 0; values[ROWS - 1] == 0 && i < ROWS; i++)
        values[i] = i % 7;
    fl_column column = {.name = "x",
                        .values = fl_array_value(FL_INT64, 1, &(int64_t){ROWS}, values)};
    return fl_dataset_arrays(&column, 1, NULL, NULL, out, &err);
}

static fl_status keep_most(void *user, const fl_sample *sample, const fl_step_context *context,
                           bool *keeps, fl_error *error) {
    (void)user, (void)context, (void)error;
    *keeps = *(const int64_t *)fl_sample_get(sample, "x")->data % 5 != 1;
    return FL_OK;
}

/* Replaces *data with what `call` derives from `base`, and returns from the caller on failure. */
#define DERIVE(call)                                                                               \
    do {                                                                                           \
        fl_dataset *base = *data;                                                                  \
        fl_status derived = (call);                                                                \
        fl_dataset_release(base);                                                                  \
        FL_TRY(derived);                                                                           \
    } while (0)

static fl_status mix_with_table(const fl_dataset *first, fl_dataset **out) {
    fl_dataset *table;
    *out = NULL;
    FL_TRY(make_table(&table));
    fl_status status = fl_dataset_mix((const fl_dataset *const[]){first, table},
                                      (const double[]){2, 1}, 2, 0, out, &err);
    fl_dataset_release(table);
    return status;
}

/* A sample gives x % 3 texts, each of x % 7 letters. */
static fl_status write_texts(void *user, fl_sample *sample, const fl_step_context *context,
                             fl_flat_results *results, fl_error *error) {
    (void)user, (void)context;
    int64_t x = *(const int64_t *)fl_sample_get(sample, "x")->data;
    results->count = x % 3;
    int64_t count = FL_MAX(FL_MIN(results->end, results->count) - results->first, 0);
    results->samples = fl_arena_alloc(sample->arena, (size_t)count, sizeof *sample);
    if (!results->samples)
        return fl_fail_memory(error);
    for (int64_t i = 0; i < count; i++) {
        fl_sample *each = memcpy(&results->samples[i], sample, sizeof *sample);
        each->count = each->capacity = 0;
        fl_value text =
            fl_bytes_value(FL_KIND_TEXT, &"abcdefgh"[results->first + i], (size_t)x % 7);
        FL_TRY(fl_sample_append(each, "x", sample->fields->value, error));
        FL_TRY(fl_sample_append(each, "text", text, error));
    }
    return FL_OK;
}

static fl_status spell(void *user, const fl_value *texts, size_t count, fl_token_sink *sink,
                       fl_error *error) {
    (void)user;
    for (size_t i = 0; i < count; i++) {
        uint32_t ids[8];
        for (size_t k = 0; k < texts[i].size_bytes; k++)
            ids[k] = ((const uint8_t *)texts[i].data)[k];
        FL_TRY(fl_token_sink_add(sink, ids, texts[i].size_bytes, error));
    }
    return FL_OK;
}

static fl_status flat_map(const fl_dataset *data, fl_dataset **out) {
    fl_op *op;
    int64_t counts[ROWS];
    *out = NULL;
    FL_TRY(fl_op_of_flat_map("write_texts", write_texts, NULL, NULL, &op, &err));
    fl_status status =
        data->is_stream ? FL_OK : fl_dataset_count_results(data, op, true, NULL, counts, &err);
    if (status == FL_OK)
        status = fl_dataset_flat_map(data, op, 0, counts, out, &err);
    fl_op_release(op);
    return status;
}

static fl_status pack_texts(fl_dataset **data) {
    fl_tokenizer tokenizer = FL_TOKENIZER_INIT;
    tokenizer.encode = spell;
    tokenizer.identity = "letters";
    fl_pack_tokens_options options = FL_PACK_TOKENS_OPTIONS_INIT;
    options.wraps = true;
    DERIVE(fl_dataset_tokenize_stream(base, "text", "x", &tokenizer, NULL, data, &err));
    DERIVE(fl_dataset_pack_tokens(base, 3, &options, data, &err));
    return FL_OK;
}

typedef enum kind {
    STREAM,
    PACKED_STREAM,
    MIXED_STREAM,
    MIXED_TABLE,
    SHARD_LOCAL,
    GROUPED,
    FLAT_TABLE,
    TABLE_AS_STREAM,
    KIND_COUNT
} kind;

static fl_status make_dataset(kind which, fl_dataset **data) {
    *data = NULL;
    FL_TRY(which <= MIXED_STREAM ? make_stream(data) : make_table(data));
    DERIVE(fl_dataset_filter(base, "keep_most", keep_most, NULL, NULL, NULL, data, &err));
    if (which == PACKED_STREAM || which >= FLAT_TABLE)
        DERIVE(flat_map(base, data));
    if (which == PACKED_STREAM)
        FL_TRY(pack_texts(data));
    if (which == TABLE_AS_STREAM)
        DERIVE(fl_dataset_call_method((const fl_dataset *const[]){base}, 1,
                                      &(fl_arguments){.name = "as_stream"}, NULL, data, &err));
    fl_window_options window = FL_WINDOW_OPTIONS_INIT;
    window.window = 9;
    if (which <= MIXED_STREAM || which == SHARD_LOCAL)
        DERIVE(fl_dataset_shuffle_window(base, &window, data, &err));
    else
        DERIVE(fl_dataset_shuffle(base, data, &err));
    if (which == MIXED_STREAM || which == MIXED_TABLE)
        DERIVE(mix_with_table(base, data));
    if (which == GROUPED)
        DERIVE(fl_dataset_batch_groups(base, BATCH_SIZE, false, "x", data, &err));
    else
        DERIVE(fl_dataset_batch(base, BATCH_SIZE, false, data, &err));
    return FL_OK;
}

static fl_status make_loader(kind which, int threads, fl_loader **out) {
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = threads;
    options.on_error = FL_ON_ERROR_REPLACE;
    options.memory_limit_bytes = 1 << 30; /* or each loader would read the cgroup files */
    options.steps_per_epoch = which == MIXED_STREAM ? 5 : 0;
    fl_dataset *data;
    *out = NULL;
    fl_status status = make_dataset(which, &data);
    if (status == FL_OK)
        status = fl_loader_create(data, &options, out, &err);
    fl_dataset_release(data);
    return status;
}

/* It goes on through the ends of epochs, and counts `*steps` down. */
static fl_status hash_steps(fl_loader *loader, int *steps, uint64_t *hash) {
    while (*steps > 0) {
        fl_batch *batch;
        fl_status status = fl_loader_next(loader, &batch, &err);
        if (status == FL_END)
            continue;
        FL_TRY(status);
        const fl_value *x = fl_batch_array(batch, "x");
        *hash = fl_hash_bytes(*hash, x->data, x->size_bytes);
        fl_batch_release(batch);
        --*steps;
    }
    return FL_OK;
}

static uint64_t hash_run(kind which, int threads, int steps) {
    fl_loader *loader;
    uint64_t hash = 0;
    assert_ok(make_loader(which, threads, &loader), &err);
    assert_ok(hash_steps(loader, &steps, &hash), &err);
    fl_loader_destroy(loader);
    return hash;
}

static void resume_is_exact_at_every_step_on_any_threads(void **state) {
    (void)state;
    enum {
        STEPS = 18
    };
    for (kind which = 0; which < KIND_COUNT; which++) {
        uint64_t expected = hash_run(which, 0, STEPS);
        for (int stop = 0; stop < STEPS;
             stop += which == PACKED_STREAM || which > GROUPED ? 3 : 1) {
            fl_loader *first, *second;
            uint64_t hash = 0;
            char saved[FL_STATE_CAPACITY + 2 * FL_STREAM_STATE_CAPACITY];
            assert_ok(make_loader(which, stop == 7 ? 128 : 3, &first), &err);
            assert_ok(make_loader(which, stop % 3, &second), &err);
            assert_ok(hash_steps(first, &(int){stop}, &hash), &err);
            assert_ok(fl_loader_save_state(first, FL_AUTO, saved, sizeof saved, &err), &err);
            assert_ok(fl_loader_load_state(second, saved, &err), &err);
            assert_ok(hash_steps(second, &(int){STEPS - stop}, &hash), &err);
            assert_int_equal(hash, expected);
            fl_loader_destroy(first);
            fl_loader_destroy(second);
        }
    }
}

static void any_allocation_or_thread_may_fail(void **state) {
    (void)state;
    enum {
        STEPS = 3
    };
    for (kind which = 0; which < KIND_COUNT; which++) {
        uint64_t expected = hash_run(which, 0, STEPS);
        bool has_fired = true;
        /* Past the first records, a packed stream only repeats its allocations. */
        for (int64_t count = 0; has_fired; count += which == PACKED_STREAM ? 1 + count / 150 : 1) {
            fl_loader *loader;
            uint64_t hash = 0;
            int steps = STEPS;
            bool has_thread = which == STREAM || (which == PACKED_STREAM && count % 11 == 0);
            fl_fault_after(count);
            fl_status status = make_loader(which, has_thread, &loader);
            if (status == FL_OK)
                status = hash_steps(loader, &steps, &hash);
            assert_true(status == FL_OK || status == FL_ERR_MEMORY);
            if (loader) {
                assert_ok(hash_steps(loader, &steps, &hash), &err);
                assert_int_equal(hash, expected);
            }
            fl_loader_destroy(loader);
            has_fired = fl_fault_after(-1) < 0;
        }
    }
}

static fl_status refuse(void *user, fl_sample *sample, const fl_step_context *context,
                        fl_error *error) {
    (void)user, (void)sample, (void)context, (void)error;
    return FL_ERR_CALLBACK;
}

static void a_bad_sample_is_an_error_even_with_no_memory_to_record_it(void **state) {
    (void)state;
    fl_dataset *stream, *data;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = 0;
    assert_ok(make_stream(&stream), &err);
    assert_ok(fl_dataset_map_fn(stream, "refuse", refuse, NULL, NULL, &data, &err), &err);
    for (int64_t count = 0, left = -1; left < 0; count++) {
        fl_loader *loader;
        fl_batch *batch;
        assert_ok(fl_loader_create(data, &options, &loader, &err), &err);
        fl_fault_after(count);
        fl_status status = fl_loader_next(loader, &batch, &err);
        left = fl_fault_after(-1);
        assert_true(status == FL_ERR_CALLBACK || (status == FL_ERR_MEMORY && left < 0));
        fl_loader_destroy(loader);
    }
    fl_dataset_release(stream);
    fl_dataset_release(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resume_is_exact_at_every_step_on_any_threads),
        cmocka_unit_test(any_allocation_or_thread_may_fail),
        cmocka_unit_test(a_bad_sample_is_an_error_even_with_no_memory_to_record_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
