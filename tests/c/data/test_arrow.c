/* Nested values through copies, batches, Arrow and back. test_arrow.py compares with pyarrow. */
#include "base/random.h"
#include "data/arrow.h"
#include "data/batch.h"
#include "data/sample.h"
#include "support/check.h"

#include <string.h>

enum {
    ROWS = 9
};

static fl_member *new_members(fl_arena *arena, size_t count) {
    fl_member *members = fl_arena_alloc(arena, count, sizeof *members);
    assert_non_null(members);
    return members;
}

/* The type follows from `type_key` alone. */
static fl_value random_value(uint64_t type_key, int depth, fl_rng *rng, fl_arena *arena) {
    static const fl_dtype dtypes[] = {FL_BOOL, FL_UINT8, FL_INT16, FL_FLOAT32, FL_INT64};
    static const char *const names[] = {"a", "bb", ""};
    fl_rng type = {type_key, 0};
    uint64_t form = fl_rng_below(&type, depth ? 7 : 4);
    int64_t count = (int64_t)fl_rng_below(rng, 4);
    if (fl_rng_below(rng, 5) == 0)
        return fl_bytes_value(FL_KIND_NULL, NULL, 0);
    if (form < 4) {
        fl_value value = form < 2 ? fl_array_value(dtypes[fl_rng_below(&type, FL_COUNT(dtypes))],
                                                   (int32_t)form, &count, NULL)
                                  : fl_bytes_value(form == 2 ? FL_KIND_TEXT : FL_KIND_BYTES, NULL,
                                                   (size_t)count);
        uint8_t *data = fl_arena_alloc(arena, value.size_bytes, 1);
        for (size_t i = 0; i < value.size_bytes; i++)
            data[i] = (uint8_t)fl_rng_below(rng, value.dtype == FL_BOOL ? 2 : 100);
        value.data = data;
        return value;
    }
    bool is_list = form == 4;
    size_t size = is_list ? (size_t)count : 1 + fl_rng_below(&type, FL_COUNT(names));
    fl_member *members = new_members(arena, size);
    uint64_t key = fl_rng_next(&type);
    for (size_t i = 0; i < size; i++)
        members[i] = (fl_member){is_list ? NULL : names[i],
                                 random_value(key + (is_list ? 0 : i), depth - 1, rng, arena)};
    return fl_nested_value(is_list ? FL_KIND_LIST : FL_KIND_STRUCT, members, size);
}

/* A list of numbers reads as the array of them does. */
static void describe(const fl_value *value, fl_text *text) {
    const fl_member *members = value->data;
    bool is_vector = value->kind == FL_KIND_ARRAY && value->ndim;
    if (!fl_is_nested(value) && !is_vector) {
        fl_text_add(text, "%s", fl_type_name(value).text);
        for (size_t i = 0; i < value->size_bytes; i++)
            fl_text_add(text, " %d", ((const uint8_t *)value->data)[i]);
        return;
    }
    fl_text_add(text, value->kind == FL_KIND_STRUCT ? "{" : "[");
    for (size_t i = 0; i < (is_vector ? (size_t)value->shape[0] : fl_member_count(value)); i++) {
        fl_value item = is_vector ? fl_array_value(value->dtype, 0, NULL, NULL) : members[i].value;
        if (is_vector)
            item.data = (const uint8_t *)value->data + i * item.size_bytes;
        fl_text_add(text, "%s:", !is_vector && members[i].name ? members[i].name : "");
        describe(&item, text);
    }
    fl_text_add(text, ")");
}

typedef struct words {
    char text[8192];
} words;

static words words_of(const fl_value *value) {
    words result = {""};
    fl_text text = fl_text_over(result.text, sizeof result.text);
    describe(value, &text);
    assert_true(text.length < sizeof result.text);
    return result;
}

/* A batch with the one list "x", or NULL if memory ran out. */
static fl_batch *list_batch(fl_value *items, int64_t count) {
    fl_pool *pool = fl_pool_create(NULL);
    fl_batch *batch = pool ? fl_alloc_zeroed(1, sizeof *batch) : NULL;
    fl_batch_field *field = batch ? fl_batch_add(batch, "x") : NULL;
    if (field) {
        batch->size = count;
        field->items = items;
        field->is_borrowed = true;
    }
    bool is_made = field && fl_batch_copy_list(batch, pool, field, NULL, NULL) == FL_OK;
    fl_pool_release(pool);
    if (!is_made)
        fl_batch_release(batch);
    return is_made ? batch : NULL;
}

/* False if an allocation failed. Each step outlives the memory of the one before. */
static bool round_trip(uint64_t seed, int64_t fault) {
    static words expected[ROWS];
    fl_arena arena = {0};
    fl_rng rng = {~seed, 0};
    fl_value items[ROWS];
    for (int i = 0; i < ROWS; i++) {
        items[i] = random_value(seed, 3, &rng, &arena);
        expected[i] = words_of(&items[i]);
    }
    fl_fault_after(fault);
    fl_batch *batch = list_batch(items, ROWS);
    fl_arena_free(&arena);
    struct ArrowSchema schema;
    struct ArrowArray array;
    fl_status status = batch ? fl_batch_export(batch, NULL, &schema, &array, NULL) : FL_ERR_MEMORY;
    for (int i = 0; batch && i < ROWS; i++)
        assert_string_equal(words_of(&fl_batch_list(batch, "x")[i]).text, expected[i].text);
    fl_batch_release(batch);
    fl_sample *sample = NULL;
    if (status == FL_OK) {
        struct ArrowArray moved = *array.children[0];
        array.children[0]->release = NULL;
        array.release(&array);
        fl_value value;
        status = fl_arrow_type(schema.children[0], &arena, &value, NULL);
        if (status == FL_OK && !(sample = fl_sample_create()))
            status = FL_ERR_MEMORY;
        for (int i = 0; status == FL_OK && i < ROWS; i++) {
            status = fl_arrow_read(schema.children[0], &moved, i, &arena, &value, NULL);
            if (status == FL_OK)
                status = fl_sample_set(sample, (const char[]){(char)('a' + i), 0}, &value, NULL);
        }
        schema.release(&schema);
        moved.release(&moved);
        fl_arena_free(&arena);
    }
    for (int i = 0; status == FL_OK && i < ROWS; i++)
        assert_string_equal(words_of(&sample->fields[i].value).text, expected[i].text);
    fl_sample_release(sample);
    bool has_failed = fault >= 0 && fl_fault_after(-1) < 0;
    assert_int_equal(status, has_failed ? FL_ERR_MEMORY : FL_OK);
    return !has_failed;
}

static void random_values_survive_a_round_trip(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 1000; seed++)
        round_trip(seed, -1);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 12; seed++)
        for (int64_t fault = 0; !round_trip(seed, fault);)
            fault++;
}

static void an_export_shares_the_batch(void **state) {
    (void)state;
    fl_value texts[] = {fl_bytes_value(FL_KIND_TEXT, "abc", 3),
                        {.kind = FL_KIND_NULL},
                        fl_bytes_value(FL_KIND_TEXT, "de", 2)};
    fl_member members[3][2];
    fl_value structs[3];
    for (int i = 0; i < 3; i++) {
        members[i][0] = (fl_member){"first", texts[2 - i]};
        members[i][1] = (fl_member){"second", texts[i]};
        structs[i] = fl_nested_value(FL_KIND_STRUCT, members[i], 2);
    }
    for (int is_nested = 0; is_nested < 2; is_nested++) {
        fl_batch *batch = list_batch(is_nested ? structs : texts, 3);
        struct ArrowSchema schema;
        struct ArrowArray array;
        fl_error err;
        assert_ok(fl_batch_export(batch, "x", &schema, &array, &err), &err);
        const fl_value *first = fl_batch_list(batch, "x");
        const void *shared = (is_nested ? array.children[1] : &array)->buffers[2];
        assert_ptr_equal(shared,
                         is_nested ? ((const fl_member *)first->data)[1].value.data : first->data);
        assert_memory_equal(shared, "abcde", 5);
        schema.release(&schema);
        array.release(&array);
        fl_batch_release(batch);
    }
}

static void what_arrow_cannot_hold_is_refused(void **state) {
    (void)state;
    struct ArrowSchema schema;
    struct ArrowArray array;
    fl_error err;
    fl_value items[] = {fl_array_value(FL_BFLOAT16, 0, NULL, &(uint16_t){0}),
                        fl_bytes_value(FL_KIND_TEXT, "a", 1)};
    for (int count = 1; count <= 2; count++) {
        fl_batch *batch = list_batch(items, count);
        assert_fails(fl_batch_export(batch, "y", &schema, &array, &err), &err, FL_ERR_ARGUMENT,
                     "no field 'y'");
        assert_fails(fl_batch_export(batch, NULL, &schema, &array, &err), &err,
                     count == 1 ? FL_ERR_UNSUPPORTED : FL_ERR_MISMATCH,
                     count == 1 ? "'x' is bfloat16" : "both bfloat16 and text");
        assert_true(!schema.release && !array.release);
        fl_batch_release(batch);
    }
}

static void a_callers_members_are_checked(void **state) {
    (void)state;
    fl_error err;
    fl_member loop = {NULL, fl_nested_value(FL_KIND_LIST, &loop, 1)};
    assert_fails(fl_value_check(&loop.value, "x", &err), &err, FL_ERR_ARGUMENT, "64 deep");
    fl_member nameless = {NULL, {.kind = FL_KIND_NULL}};
    fl_value value = fl_nested_value(FL_KIND_STRUCT, &nameless, 1);
    assert_fails(fl_value_check(&value, "x", &err), &err, FL_ERR_ARGUMENT, "lacks its name");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_values_survive_a_round_trip),
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(an_export_shares_the_batch),
        cmocka_unit_test(what_arrow_cannot_hold_is_refused),
        cmocka_unit_test(a_callers_members_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
