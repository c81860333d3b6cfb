/* The split of a stage's time into computing and waiting, and its text. */
#include "base/meter.h"
#include "engine/stats.h"
#include "support/check.h"

static void waiting_is_part_of_a_stages_time_whatever_the_estimate(void **state) {
    (void)state;
    const struct {
        int64_t cpu_ns, decode_ns, transform_ns;
    } cases[] = {{5000, 0, 0}, {2000, 1500, 500}, {0, 3000, 1000}, {-2000, 3000, 1000}};
    for (size_t i = 0; i < FL_COUNT(cases); i++) {
        fl_meter meter = {
            .counters.busy_ns = {[FL_STAGE_DECODE] = 3000, [FL_STAGE_TRANSFORM] = 1000}};
        fl_meter_charge_waiting(&meter, cases[i].cpu_ns);
        assert_int_equal(meter.counters.waiting_ns[FL_STAGE_DECODE], cases[i].decode_ns);
        assert_int_equal(meter.counters.waiting_ns[FL_STAGE_TRANSFORM], cases[i].transform_ns);
    }
}

static void any_time_is_a_json_number(void **state) {
    (void)state;
    const struct {
        int64_t ns;
        const char *json;
    } cases[] = {{1000000020, ", \"t\": 1.000000020"},
                 {-20, ", \"t\": -0.000000020"},
                 {-1000000020, ", \"t\": -1.000000020"}};
    for (size_t i = 0; i < FL_COUNT(cases); i++) {
        char json[64];
        fl_text text = fl_text_over(json, sizeof json);
        fl_write_seconds(&text, "t", cases[i].ns);
        assert_string_equal(json, cases[i].json);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(waiting_is_part_of_a_stages_time_whatever_the_estimate),
        cmocka_unit_test(any_time_is_a_json_number),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
