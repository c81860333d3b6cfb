/* Tokens and tokenized text, without Python. */
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/guarded.h"
#include "support/tables.h"

#include "kernels/widen.h"
#include "sources/text/column.h"
#include "sources/text/pack_plan.h"
#include "sources/text/tokens.h"

#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void widening_agrees_with_the_scalar_kernel_at_every_length(void **state) {
    (void)state;
    enum {
        LONGEST = 570 /* past where the kernel starts to prefetch */
    };
    guarded in = guarded_create(LONGEST * 8, 1), out = guarded_create(LONGEST * 8, 2);
    for (fl_dtype dtype = FL_UINT8; dtype <= FL_INT64; dtype++) {
        for (size_t count = 0; count <= LONGEST; count++) {
            const uint8_t *items = guarded_tail(in, count * fl_dtype_bytes(dtype) + count % 2);
            int64_t expected[LONGEST], *found = (int64_t *)guarded_tail(out, count * 8);
            fl_widen_scalar(dtype, items, count, expected);
            fl_widen(dtype, items, count, found);
            assert_memory_equal(found, expected, count * 8);
        }
    }
    guarded_destroy(in);
    guarded_destroy(out);
}

static void the_longest_rows_are_packed_tightly(void **state) {
    (void)state;
    /* The rooms lie far apart, so that the search climbs through every level. */
    const int64_t row = 1 << 20, lengths[] = {5, row - 300000, 290000, row - 5, 10000, 4100};
    const int64_t documents[] = {0, 3, 1, 2, 4, 5}, starts[] = {0, 2, 5, 6};
    fl_pack_plan plan;
    fl_error err;
    assert_ok(fl_plan_packing(lengths, FL_COUNT(lengths), row, &plan, &err), &err);
    assert_int_equal(plan.rows, 3);
    assert_memory_equal(plan.starts, starts, sizeof starts);
    for (size_t i = 0; i < FL_COUNT(documents); i++)
        assert_int_equal(plan.pieces[i].document, documents[i]);
    fl_pack_plan_free(&plan);
}

/* A token a byte. `user` counts the texts. */
static fl_status encode_bytes(void *user, const fl_value *texts, size_t count, fl_token_sink *sink,
                              fl_error *err) {
    *(size_t *)user += count;
    for (size_t i = 0; i < count; i++) {
        uint32_t ids[64];
        for (size_t at = 0; at < texts[i].size_bytes; at++)
            ids[at] = ((const uint8_t *)texts[i].data)[at];
        FL_TRY(fl_token_sink_add(sink, ids, texts[i].size_bytes, err));
    }
    return FL_OK;
}

static fl_tokenizer byte_tokenizer(size_t *count) {
    fl_tokenizer tokenizer = FL_TOKENIZER_INIT;
    tokenizer.encode = encode_bytes;
    tokenizer.user = count;
    tokenizer.identity = "bytes";
    return tokenizer;
}

static void write_numbers(const char *name, int first, int end) {
    char content[1024];
    fl_text text = fl_text_over(content, sizeof content);
    for (int number = first; number < end; number++)
        fl_text_add(&text, "%d\n", number);
    data_write(name, content, text.length);
}

/* Checks that row i of the files "a" and "b" is the number i. The result is the fingerprint. */
static uint64_t read_numbers(size_t chunk_bytes, int64_t rows, size_t *tokenized) {
    *tokenized = 0;
    fl_column_source source = {"ids", {0}, NULL, byte_tokenizer(tokenized), chunk_bytes};
    assert_true(fl_strings_add(&source.paths, fl_slice_of(data_path("a"))));
    assert_true(fl_strings_add(&source.paths, fl_slice_of(data_path("b"))));
    fl_table *table;
    fl_error err;
    assert_ok(fl_table_tokenized(&source, 1, &(fl_progress){0}, &table, &err), &err);
    assert_int_equal(table->rows, rows);
    const fl_documents *documents = fl_as_documents(table);
    for (int64_t row = 0; row < rows; row++) {
        char expected[24];
        fl_token_run run = documents->locate(documents, row, 0);
        assert_int_equal(run.count, snprintf(expected, sizeof expected, "%d", (int)row));
        for (int64_t i = 0; i < run.count; i++)
            assert_int_equal(((const uint16_t *)run.data)[i], expected[i]);
    }
    fl_strings_free(&source.paths);
    return take_fingerprint(table);
}

static void chunks_change_nothing_but_what_is_done_again(void **state) {
    (void)state;
    size_t tokenized;
    write_numbers("a", 0, 37);
    write_numbers("b", 37, 100);
    uint64_t whole = read_numbers(1 << 20, 100, &tokenized);
    assert_int_equal(tokenized, 100);
    write_numbers("b", 37, 100);
    assert_int_equal(read_numbers(110, 100, &tokenized), whole);
    assert_int_equal(tokenized, 100);

    /* Lines are added, and the file has had time to settle. */
    write_numbers("b", 37, 105);
    nanosleep(&(struct timespec){.tv_nsec = 60 * FL_NS_PER_MS}, NULL);
    uint64_t longer = read_numbers(110, 105, &tokenized);
    assert_int_not_equal(longer, whole);
    assert_in_range(tokenized, 5, 15);
    /* Chunks of another size would be new, so the text was not even read. */
    assert_int_equal(read_numbers(300, 105, &tokenized), longer);
    assert_int_equal(tokenized, 0);
}

static void replace(fl_dataset **data, fl_dataset *next) {
    fl_dataset_release(*data);
    *data = next;
}

#define STEP(function, ...)                                                                        \
    do {                                                                                           \
        fl_dataset *next;                                                                          \
        FL_TRY(function(__VA_ARGS__, &next, err));                                                 \
        replace(data, next);                                                                       \
    } while (0)

static fl_status translation(fl_dataset **data, fl_error *err) {
    static size_t count;
    fl_tokenizer tokenizer = byte_tokenizer(&count);
    tokenizer.eos = 2;
    tokenizer.max_length = 3;
    const char *path = data_path("text");
    const fl_text_column columns[] = {{"ids", &path, 1, NULL, &tokenizer},
                                      {"other", &path, 1, NULL, &tokenizer}};
    fl_length_filter filter = FL_LENGTH_FILTER_INIT;
    filter.minimum = 2;
    STEP(fl_dataset_tokenized_text, columns, 2, NULL);
    STEP(fl_dataset_filter_length, *data, &filter);
    STEP(fl_dataset_batch, *data, 2, false);
    STEP(fl_dataset_map, *data, "pad_tokens", NULL, 0);
    return FL_OK;
}

static fl_status packing(fl_dataset **data, fl_error *err) {
    const char *path = data_path("tokens");
    STEP(fl_dataset_tokens, &path, 1, NULL);
    STEP(fl_dataset_map, *data, "rename",
         ((fl_arg[]){FL_TEXTS("old", "input_ids"), FL_TEXTS("new", "ids")}), 2);
    STEP(fl_dataset_pack_tokens, *data, 3, NULL);
    STEP(fl_dataset_batch, *data, 2, false);
    return FL_OK;
}

static fl_status captions(fl_dataset **data, fl_error *err) {
    static size_t count;
    static const uint64_t offsets[] = {0, 1, 4};
    fl_tokenizer tokenizer = byte_tokenizer(&count);
    fl_column column = {.name = "txt", .offsets = offsets};
    column.values = fl_bytes_value(FL_KIND_TEXT, "abcd", 4);
    column.values.shape[0] = 2;
    STEP(fl_dataset_arrays, &column, 1, NULL, NULL);
    STEP(fl_dataset_batch, *data, 2, false);
    STEP(fl_dataset_tokenize, *data, "txt", "ids", &tokenizer, NULL);
    STEP(fl_dataset_map, *data, "pad_tokens", NULL, 0);
    return FL_OK;
}

#ifdef FL_HAVE_JSON
static fl_status flatten(fl_dataset **data, fl_error *err) {
    STEP(fl_dataset_batch, *data, 4, false);
    STEP(fl_dataset_map, *data, "flatten_tokens", NULL, 0);
    STEP(fl_dataset_map, *data, "rename",
         ((fl_arg[]){FL_TEXTS("old", "labels"), FL_TEXTS("new", "ids")}), 2);
    return FL_OK;
}

/* Another identity each time, so that the cache spares no allocation. */
static fl_status text_column(fl_dataset **data, fl_error *err) {
    static size_t count, tries;
    char identity[32];
    snprintf(identity, sizeof identity, "%zu", tries++);
    fl_tokenizer tokenizer = byte_tokenizer(&count);
    tokenizer.identity = identity;
    const char *path = data_path("rows.jsonl");
    STEP(fl_dataset_lines, &path, 1, NULL, NULL);
    STEP(fl_dataset_select, *data, ((int64_t[]){2, 0}), 2);
    STEP(fl_dataset_tokenize_rows, *data, "text", "input_ids", &tokenizer, NULL);
    STEP(fl_dataset_map, *data, "keep", (fl_arg[]){FL_TEXTS("fields", "input_ids")}, 1);
    return flatten(data, err);
}

static fl_status token_columns(fl_dataset **data, fl_error *err) {
    const char *path = data_path("rows.jsonl");
    fl_pack_tokens_options options = FL_PACK_TOKENS_OPTIONS_INIT;
    options.wraps = true;
    STEP(fl_dataset_lines, &path, 1, NULL, NULL);
    STEP(fl_dataset_pack_tokens, *data, 4, &options);
    return flatten(data, err);
}
#endif

/* Fails each allocation in turn. Every try must give FL_ERR_MEMORY, or the right batch. */
static void assert_gives(fl_status (*make)(fl_dataset **, fl_error *), const int64_t ids[6]) {
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = 0;
    for (int64_t before = 0, left = -1; left < 0; before++) {
        fl_dataset *data = NULL;
        fl_loader *loader = NULL;
        fl_batch *batch = NULL;
        fl_error err;
        fl_fault_after(before);
        fl_status status = make(&data, &err);
        if (status == FL_OK)
            status = fl_loader_create(data, &options, &loader, &err);
        if (status == FL_OK)
            status = fl_loader_next(loader, &batch, &err);
        left = fl_fault_after(-1);
        if (left >= 0 || status != FL_ERR_MEMORY) {
            assert_ok(status, &err);
            assert_int_equal(fl_batch_array(batch, "ids")->size_bytes, 6 * sizeof *ids);
            assert_memory_equal(fl_batch_array(batch, "ids")->data, ids, 6 * sizeof *ids);
        }
        fl_batch_release(batch);
        fl_loader_destroy(loader);
        fl_dataset_release(data);
    }
}

static void pipelines_survive_the_failure_of_any_allocation(void **state) {
    (void)state;
    data_write("text", "a\n\nbcd\n", 7);
    assert_gives(translation, (int64_t[]){'a', 2, 0, 'b', 'c', 2});

    /* fairseq's form: two sequences of uint8, with 1 and 4 tokens. */
    uint8_t index[50] = "MMIDIDX";
    index[9] = index[17] = index[26] = index[42] = 1;
    index[18] = 2;
    index[30] = 4;
    data_write("tokens.idx", index, sizeof index);
    data_write("tokens.bin", "\1\2\3\4\5", 5);
    assert_gives(packing, (int64_t[]){1, 5, 0, 2, 3, 4});

    assert_gives(captions, (int64_t[]){'a', 0, 0, 'b', 'c', 'd'});

#ifdef FL_HAVE_JSON
    const char rows[] =
        "{\"text\": \"ab\", \"input_ids\": [1, 2], \"labels\": [1, 2]}\n"
        "{\"text\": null, \"input_ids\": [], \"labels\": []}\n"
        "{\"text\": \"cdef\", \"input_ids\": [3, 4, 5, 6], \"labels\": [3, -1, 5, 6]}";
    data_write("rows.jsonl", rows, sizeof rows - 1);
    assert_gives(text_column, (int64_t[]){-100, 'd', 'e', 'f', -100, 'b'});
    assert_gives(token_columns, (int64_t[]){-100, 2, -100, -1, -100, 6});
#endif
}

static void a_chunk_that_is_mapped_is_read_safely(void **state) {
    (void)state;
    /* These use up the budget for copies. */
    static uint8_t filler[(1 << 20) - FL_CACHE_LINE];
    static fl_cache_entry copies[FL_MOST_COPIED_BYTES >> 20];
    const fl_cache_kind kind = {"fillers", 1};
    assert_true(fl_cache_write(kind, sandbox_key(0), &(fl_bytes){filler, sizeof filler}, 1));
    for (size_t i = 0; i < FL_COUNT(copies); i++)
        assert_true(fl_cache_map(kind, sandbox_key(0), &copies[i]));

    write_numbers("a", 0, 200);
    size_t tokenized = 0;
    fl_column_source source = {"ids", {0}, NULL, byte_tokenizer(&tokenized), 1 << 20};
    assert_true(fl_strings_add(&source.paths, fl_slice_of(data_path("a"))));
    fl_table *table;
    fl_error err;
    assert_ok(fl_table_tokenized(&source, 1, &(fl_progress){0}, &table, &err), &err);
    const fl_documents *documents = fl_as_documents(table);
    const fl_cache_entry *entry = documents->locate(documents, 0, 0).entry;
    assert_true(entry->is_mapped);
    fl_arena arena = {0};
    fl_sample sample = {.arena = &arena};
    assert_ok(table->ops->load(table, 198, &sample, &err), &err);
    assert_memory_equal(sample.fields[0].value.data, ((int64_t[]){'1', '9', '8'}), 24);

    assert_int_equal(truncate(entry->path, 0), 0);
    assert_int_equal(table->ops->measure(table, 198, 0), 3);
    sample.count = 0;
    assert_fails(table->ops->load(table, 198, &sample, &err), &err, FL_ERR_CHANGED, ".fl-entry");
    fl_arena_free(&arena);
    fl_table_release(table);
    fl_strings_free(&source.paths);
    for (size_t i = 0; i < FL_COUNT(copies); i++)
        fl_cache_release(&copies[i]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(widening_agrees_with_the_scalar_kernel_at_every_length),
        cmocka_unit_test(the_longest_rows_are_packed_tightly),
        SANDBOXED(chunks_change_nothing_but_what_is_done_again),
        SANDBOXED(a_chunk_that_is_mapped_is_read_safely),
        SANDBOXED(pipelines_survive_the_failure_of_any_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
