#include "base/hash.h"
#include "base/memory.h"
#include "order/groups.h"
#include "support/check.h"

enum {
    COUNT = 40000
};

/* Saved states depend on the order of equal keys too. */
static void assert_sorts(uint64_t key_mask, bool rows_ascend) {
    static fl_keyed_row items[COUNT];
    for (int64_t i = 0; i < COUNT; i++) {
        int64_t row = rows_ascend ? i : COUNT - 1 - i;
        items[i] = (fl_keyed_row){fl_mix((uint64_t)row) & key_mask, row};
    }
    fl_sort_keyed_rows(items, COUNT);
    for (const fl_keyed_row *item = items; item < items + COUNT; item++) {
        assert_true(item->row >= 0 && item->row < COUNT);
        assert_true(item->key == (fl_mix((uint64_t)item->row) & key_mask));
        assert_true(item == items || item[-1].key < item->key ||
                    (item[-1].key == item->key && item[-1].row < item->row));
    }
}

static void rows_sort_by_key_and_then_by_number(void **state) {
    (void)state;
    const uint64_t masks[] = {0, 1, 0x3ff, UINT64_C(0x8000010000000300), UINT64_MAX};
    for (size_t i = 0; i < FL_COUNT(masks); i++)
        assert_sorts(masks[i], true);
    assert_sorts(0x3ff, false);
    fl_fault_after(0);
    assert_sorts(0x3ff, true);
    assert_true(fl_fault_after(-1) < 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(rows_sort_by_key_and_then_by_number)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
