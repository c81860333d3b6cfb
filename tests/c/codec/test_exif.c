#include "codec/exif.h"
#include "codec/format.h"
#include "support/check.h"

#define NONE ((fl_bytes){0})
#define LITTLE "II*\0\x08\0\0\0"
#define BIG "MM\0*\0\0\0\x08"
#define SIX_AS_SHORT "\x12\x01\x03\0\x01\0\0\0\x06\0\0\0"

static int orientation(fl_bytes exif, fl_bytes xmp) {
    /* An exact copy, so that a sanitizer sees a read past the end. */
    uint8_t *copy = fl_clone(exif.data, exif.size, 1);
    int found = fl_find_orientation((fl_bytes){copy, exif.size}, xmp);
    fl_free(copy);
    return found;
}
#define OF_EXIF(text) orientation(FL_LITERAL(text), NONE)

static void both_byte_orders_and_any_whole_number_are_read(void **state) {
    (void)state;
    assert_int_equal(OF_EXIF(LITTLE "\x01\0" SIX_AS_SHORT), 6);
    assert_int_equal(OF_EXIF("Exif\0\0" LITTLE "\x01\0" SIX_AS_SHORT), 6);
    assert_int_equal(OF_EXIF(BIG "\0\x01\x01\x12\0\x03\0\0\0\x01\0\x08\0\0"), 8);
    assert_int_equal(OF_EXIF(BIG "\0\x01\x01\x12\0\x04\0\0\0\x01\0\0\0\x03"), 3);
    assert_int_equal(OF_EXIF(BIG "\0\x01\x01\x12\0\x05\0\0\0\x01\0\0\0\x16\0\0\0\x0a\0\0\0\x02"),
                     5);
}

static void damage_leaves_the_image_upright(void **state) {
    (void)state;
    fl_bytes whole = FL_LITERAL(LITTLE "\x01\0" SIX_AS_SHORT);
    for (size_t size = 0; size < whole.size; size++)
        assert_int_equal(orientation((fl_bytes){whole.data, size}, NONE), FL_UPRIGHT);
    assert_int_equal(OF_EXIF("II*\0\xff\xff\xff\xff\x01\0" SIX_AS_SHORT), FL_UPRIGHT);
    assert_int_equal(OF_EXIF(LITTLE "\x01\0\x12\x01\x03\0\x01\0\0\0\x09\0\0\0"), FL_UPRIGHT);
    assert_int_equal(OF_EXIF(LITTLE "\x01\0\x12\x01\x03\0\x03\0\0\0\xfe\xff\xff\xff"), FL_UPRIGHT);
    assert_int_equal(OF_EXIF(LITTLE "\x01\0\x12\x01\x05\0\x01\0\0\0\x16\0\0\0\x06\0\0\0\0\0\0\0"),
                     FL_UPRIGHT);
}

static void a_count_past_the_end_spoils_no_earlier_entry(void **state) {
    (void)state;
    assert_int_equal(OF_EXIF(LITTLE "\xff\xff" SIX_AS_SHORT), 6);
}

static void xmp_counts_only_where_exif_is_silent(void **state) {
    (void)state;
    fl_bytes xmp = FL_LITERAL("<x tiff:Orientation=\"3\"/>");
    assert_int_equal(orientation(FL_LITERAL(LITTLE "\0\0"), xmp), 3);
    assert_int_equal(orientation(FL_LITERAL(LITTLE "\x01\0" SIX_AS_SHORT), xmp), 6);
    assert_int_equal(orientation(NONE, FL_LITERAL("<tiff:Orientation>8<")), 8);
    assert_int_equal(orientation(NONE, FL_LITERAL("<tiff:Orientation>")), FL_UPRIGHT);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_byte_orders_and_any_whole_number_are_read),
        cmocka_unit_test(damage_leaves_the_image_upright),
        cmocka_unit_test(a_count_past_the_end_spoils_no_earlier_entry),
        cmocka_unit_test(xmp_counts_only_where_exif_is_silent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
