#include "support/check.h"

#include "base/memory.h"
#include "data/sample.h"
#include "engine/contract.h"

#include <float.h>
#include <math.h>
#include <string.h>

static fl_error err;

static fl_status create(const fl_field_rule *rules, size_t count, fl_contract **out) {
    fl_contract_options options = FL_CONTRACT_OPTIONS_INIT;
    options.fields = rules;
    options.field_count = count;
    return fl_contract_create(&options, out, &err);
}

/* Holds one number, at an odd address, to a range. */
static fl_status check_number(fl_dtype dtype, const void *number, double low, double high) {
    fl_field_rule rule = FL_FIELD_RULE_INIT;
    rule.name = "x";
    rule.has_range = true;
    rule.low = low;
    rule.high = high;
    fl_contract *contract;
    assert_ok(create(&rule, 1, &contract), &err);
    _Alignas(8) char bytes[9];
    memcpy(bytes + 1, number, fl_dtype_bytes(dtype));
    fl_field field = {.name = "x", .value = fl_array_value(dtype, 0, NULL, bytes + 1)};
    fl_status status =
        fl_contract_check(contract, &(fl_sample){.fields = &field, .count = 1}, &err);
    fl_contract_release(contract);
    return status;
}

static void test_ranges_at_the_ends_of_the_integers(void **state) {
    (void)state;
    assert_ok(check_number(FL_UINT64, &(uint64_t){UINT64_MAX}, 1, 0x1p64), &err);
    assert_ok(check_number(FL_INT64, &(int64_t){INT64_MIN}, -INFINITY, 0), &err);
    assert_fails(check_number(FL_INT64, &(int64_t){INT64_MAX}, 0x1p63, DBL_MAX), &err,
                 FL_ERR_CONTRACT, "a smaller number");
    assert_fails(check_number(FL_UINT32, &(uint32_t){0}, -2, -0.5), &err, FL_ERR_CONTRACT,
                 "a larger number");
    assert_fails(check_number(FL_INT16, &(int16_t){0}, 0.25, 0.75), &err, FL_ERR_CONTRACT,
                 "from 0.25 up to 0.75, found a smaller number");
}

static void test_ranges_of_bfloat16(void **state) {
    (void)state;
    /* 0.1 rounds up to 0x3dcd. */
    assert_ok(check_number(FL_BFLOAT16, &(uint16_t){0x3dcd}, 0, 0.1), &err);
    assert_ok(check_number(FL_BFLOAT16, &(uint16_t){0x8000}, 0, 0.1), &err);
    assert_fails(check_number(FL_BFLOAT16, &(uint16_t){0x3dce}, 0, 0.1), &err, FL_ERR_CONTRACT,
                 "a larger number");
    assert_fails(check_number(FL_BFLOAT16, &(uint16_t){0xff80}, -DBL_MAX, DBL_MAX), &err,
                 FL_ERR_CONTRACT, "expected finite numbers, found an infinity");
    assert_fails(check_number(FL_BFLOAT16, &(uint16_t){0x7fc0}, -INFINITY, INFINITY), &err,
                 FL_ERR_CONTRACT, "NaN");
}

static void test_a_stream_is_counted_at_its_end(void **state) {
    (void)state;
    fl_contract_options options = FL_CONTRACT_OPTIONS_INIT;
    options.samples = 10;
    options.last_batch = FL_LAST_BATCH_FULL;
    fl_contract *contract;
    assert_ok(fl_contract_create(&options, &contract, &err), &err);
    fl_loader_options loader = FL_LOADER_OPTIONS_INIT;
    fl_epoch_facts facts = {-1, 4, true, &loader};
    const fl_schema schema = {0};
    assert_ok(fl_contract_admit(contract, &schema, &facts, &err), &err);
    assert_ok(fl_contract_check_length(contract, 10, &err), &err);
    assert_fails(fl_contract_check_length(contract, 9, &err), &err, FL_ERR_CONTRACT,
                 "expected 10 samples, found 9");
    facts.drop_last = false;
    assert_fails(fl_contract_admit(contract, &schema, &facts, &err), &err, FL_ERR_CONTRACT,
                 "drop_last=True");
    loader.steps_per_epoch = 2;
    assert_fails(fl_contract_admit(contract, &schema, &facts, &err), &err, FL_ERR_ARGUMENT,
                 "no loader sees its end");
    fl_contract_release(contract);
}

static void test_any_allocation_may_fail(void **state) {
    (void)state;
    fl_field_rule rules[] = {FL_FIELD_RULE_INIT, FL_FIELD_RULE_INIT};
    rules[0].name = "boxes";
    rules[1].name = "labels";
    for (size_t i = 0; i < FL_COUNT(rules); i++) {
        rules[i].ndim = 1;
        rules[i].shape[0] = FL_ANY;
        rules[i].dim_names[0] = "n";
    }
    bool has_fired = true;
    for (int64_t count = 0; has_fired; count++) {
        fl_contract *contract;
        fl_fault_after(count);
        fl_status status = create(rules, FL_COUNT(rules), &contract);
        has_fired = fl_fault_after(-1) < 0;
        assert_int_equal(status, has_fired ? FL_ERR_MEMORY : FL_OK);
        fl_contract_release(contract);
    }
    fl_contract *contract;
    rules[1].name = "boxes";
    assert_fails(create(rules, FL_COUNT(rules), &contract), &err, FL_ERR_ARGUMENT, "two rules");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_ranges_at_the_ends_of_the_integers),
        cmocka_unit_test(test_ranges_of_bfloat16),
        cmocka_unit_test(test_a_stream_is_counted_at_its_end),
        cmocka_unit_test(test_any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
