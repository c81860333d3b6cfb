#include "base/hash.h"
#include "sources/files/images.h"
#include "sources/manifest/csv.h"
#include "sources/manifest/manifest.h"
#include "sources/numbers.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/tables.h"

#include <iconv.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULTS ((fl_manifest_options)FL_MANIFEST_OPTIONS_INIT)

static fl_status try_text(fl_slice text, fl_manifest_options options, fl_table **out,
                          fl_error *err) {
    return fl_table_manifest(data_write("m.csv", text.data, text.size), &options, out, err);
}

static fl_table *open_text(const char *text, fl_manifest_options options) {
    fl_table *table;
    fl_error err;
    if (try_text(fl_slice_of(text), options, &table, &err) != FL_OK)
        fail_msg("%s\n%s", text, err.message);
    return table;
}

static void assert_rows_with(const char *text, fl_manifest_options options, const char *rows) {
    fl_table *table = open_text(text, options);
    assert_string_equal(table_rows(table), rows);
    fl_table_release(table);
}

static void assert_rows(const char *text, const char *rows) {
    assert_rows_with(text, DEFAULTS, rows);
}

static void assert_refused_with(fl_slice text, fl_manifest_options options, const char *words) {
    fl_table *table;
    fl_error err;
    fl_status status = try_text(text, options, &table, &err);
    if (status == FL_OK)
        fail_msg("%.*s\nwas read as %s", FL_SHOWN(text), table_rows(table));
    assert_fails(status, &err, status, words);
    assert_fails(status, &err, status, "m.csv");
    assert_null(table);
}

static void assert_refused(const char *text, const char *words) {
    assert_refused_with(fl_slice_of(text), DEFAULTS, words);
}

static void every_way_of_saving_a_table_gives_the_same_rows(void **state) {
    (void)state;
    static const char *const forms[] = {
        "path,label,w\nx/a b.jpg,dog,0.5\nc.png,cat,2\n",
        "path,label,w\r\nx/a b.jpg,dog,0.5\r\nc.png,cat,2\r\n\x1a",
        "path,label,w\rx/a b.jpg,dog,0.5\rc.png,cat,2",
        "\ufeff\"path\",\"label\",\"w\"\n\"x/a b.jpg\",\"dog\",\"0.5\"\nc.png,cat,\"2\"",
        "path;label;w\nx/a b.jpg;dog;0,5\nc.png;cat;2\n",
        "path\tlabel\tw\nx/a b.jpg\tdog\t0.5\nc.png\tcat\t2\n",
        "sep=|\r\npath|label|w\nx/a b.jpg|dog|0.5\nc.png|cat|2\n",
        " Path , LABEL\xc2\xa0,w\n  x/a b.jpg ,  \"dog\" , 0.5\nc.png\t,\" cat \",2 \n",
        "\n,,\npath,label,w\n\n , ,\nx/a b.jpg,dog,0.5\n,,\nc.png,cat,2\n\n\n",
        "Pets; \"all\"\n\"By\nus\",,\nPath,/m\n\npath,label,w\nx/a b.jpg,dog,0.5\nc.png,cat,2",
        ",w,label,,path,,\n,5e-1,dog,,x\\a b.jpg,,\n,2.0,cat,,.\\c.png\n",
        "path,label,w\n./x/a b.jpg,dog,.5,\n\xef\xbb\xbfpath,label,w\nc.png,cat,2,,,\n",
    };
    uint64_t fingerprint = take_fingerprint(open_text(forms[0], DEFAULTS));
    assert_int_equal(fingerprint, UINT64_C(0xac20705aa819b221)); /* saved states hold it */
    for (size_t i = 0; i < FL_COUNT(forms); i++) {
        fl_table *table = open_text(forms[i], DEFAULTS);
        assert_string_equal(table_rows(table), "x/a b.jpg 1 0.5f|c.png 0 2f");
        assert_string_equal(table_classes(table), "cat|dog");
        assert_int_equal(take_fingerprint(table), fingerprint);
    }
    assert_int_equal(sandbox_notices(""), 0);
}

/* A cross compiler's C library comes without iconv's modules. */
static void skip_without_utf16(void) {
    iconv_t decoder = iconv_open("UTF-8", "UTF-16LE");
    if ((intptr_t)decoder == -1)
        skip();
    iconv_close(decoder);
}

static void utf16_is_read_in_both_orders_with_or_without_a_mark(void **state) {
    (void)state;
    skip_without_utf16();
    static const uint16_t text[] = u"\ufeffpath\tlabel\r\n\u00e9\u732b\U0001f600.jpg\t7\r\n";
    for (size_t form = 0; form < 4; form++) {
        char bytes[sizeof text];
        for (size_t i = 0; i < sizeof text; i++)
            bytes[i] = ((const char *)text)[i ^ (form % 2)];
        fl_slice file = {bytes + form / 2 * 2, sizeof text - 2 - form / 2 * 2};
        fl_table *table;
        fl_error err;
        assert_ok(try_text(file, DEFAULTS, &table, &err), &err);
        assert_string_equal(table_rows(table), "\u00e9\u732b\U0001f600.jpg 7");
        fl_table_release(table);
        file.size -= 18;
        assert_refused_with(file, DEFAULTS, "line 2: the text is not valid UTF-16");
    }
}

static void lists_need_no_header(void **state) {
    (void)state;
    assert_rows("a.jpg 3\nmy photos/b 2.JPG   -1\nc.jpg\t4",
                "a.jpg 3|my photos/b 2.JPG -1|c.jpg 4");
    assert_rows("# made by find\n\"a b.jpg\" 3\n#1.jpg 4\n", "a b.jpg 3|#1.jpg 4");
    assert_rows("a,b.jpg tench, Tinca tinca\nb.jpg great dane\n", "a,b.jpg 1|b.jpg 0");
    assert_rows("# version 1.0 2\n#1.jpg,2\nb.jpg,3\n", "#1.jpg 2|b.jpg 3");
    assert_rows("a b.jpg,3\nc.jpg,4\n", "a b.jpg 3|c.jpg 4");
    assert_rows("a b.jpg\tx y\nc.jpg\tpath\n", "a b.jpg 1|c.jpg 0");
    assert_rows("scans/1 a 3\nscans/2 4\n", "scans/1 a 3|scans/2 4");
    assert_rows("Path  Label\na b.jpg 3\n", "a b.jpg 3");
    assert_refused("a.jpg 3\nmy b.jpg\n", "line 2: 'my b.jpg' has no label");
    assert_refused("a.jpg 1 0 1\n", "line 1: a list has one label a line");
    assert_refused("a.jpg,1,2\n", "line 1: the file starts with data; add a header");
}

static void labels_may_be_left_out(void **state) {
    (void)state;
    fl_manifest_options options = DEFAULTS;
    options.label_column = NULL;
    assert_rows_with("path\na, b.jpg\nc/d\n", options, "a, b.jpg|c/d");
    assert_rows_with("path\n\"a, b.jpg\"\n", options, "a, b.jpg");
    assert_rows_with("a 1.jpg\nb 2.jpg\n", options, "a 1.jpg|b 2.jpg");
    assert_rows_with("a 1.jpg 7\n", options, "a 1.jpg 7");
    assert_rows_with("path,label\na.jpg,cat\nb.jpg,\n", options, "a.jpg 'cat'|b.jpg ''");
    assert_refused("path,caption\na.jpg,x\n", "no column 'label' among 'path', 'caption'");
    assert_refused("a.jpg\n", "label=None");
}

static void columns_are_chosen_by_name(void **state) {
    (void)state;
    fl_manifest_options options = DEFAULTS;
    options.path_column = "File";
    options.label_column = "species";
    fl_table *table = open_text(",image,file,File,label,Species,w,w,__id__,column_2\n"
                                "0,1,2,a.jpg,4,5,6,7,8,9\n",
                                options);
    char fields[512];
    fl_text text = fl_text_over(fields, sizeof fields);
    for (size_t i = 0; i < table->schema.count; i++)
        fl_text_add(&text, " %s", table->schema.fields[i].name);
    assert_string_equal(
        fields, " image label column_1 column_2_ file column_5 w column_8 column_9 column_2");
    assert_string_equal(table_rows(table), "a.jpg 5 0 1 2 4 6 7 8 9");
    assert_int_equal(sandbox_notices("its own name is taken"), 4);
    fl_table_release(table);
    assert_refused("file;class\na.jpg;1\n",
                   "line 1: there is no column 'path' among 'file', 'class'");
    assert_refused("Export,2024\nfile,class\na.jpg,1\n", "there is no column 'path'");
    assert_refused("file class\na.jpg 1\n", "line 1: there is no column 'path'");
    assert_refused("path,label,label\na.jpg,1,2\n", "2 columns are named 'label'");
    assert_refused_with(fl_slice_of("a.jpg 1\n"), options, "add a header");
}

static void a_column_is_numbers_only_if_nothing_is_lost(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"-9223372036854775808", "9223372036854775807",
         "-9223372036854775808|a 0 9223372036854775807"},
        {"1", "9223372036854775808", "'1'|a 0 '9223372036854775808'"},
        {"0.5", "9007199254740993", "'0.5'|a 0 '9007199254740993'"},
        {"1", "007", "'1'|a 0 '007'"},
        {"1", "+4930", "'1'|a 0 '+4930'"},
        {"1", "1e999", "'1'|a 0 '1e999'"},
        {"1", "0x10", "'1'|a 0 '0x10'"},
        {"1", "\"1,2\"", "'1'|a 0 '1,2'"},
        {"1", "", "1f|a 0 nanf"},
        {"#N/A", "-inf", "nanf|a 0 -inff"},
        {"", "NA", "''|a 0 'NA'"},
        {"\" a\"\"b,\r\nc\"", "5\" x", "' a\"b,\nc'|a 0 '5\" x'"},
    };
    for (size_t i = 0; i < FL_COUNT(cases); i++) {
        char text[200], rows[200];
        snprintf(text, sizeof text, "path,label,x\na,0,%s\na,0,%s\n", cases[i][0], cases[i][1]);
        snprintf(rows, sizeof rows, "a 0 %s", cases[i][2]);
        assert_rows(text, rows);
    }
    assert_rows("path\tlabel\tx\na\t0\t\"Hi\" she said\nb\t0\t\"so\n",
                "a 0 '\"Hi\" she said'|b 0 '\"so'");
    assert_int_equal(sandbox_notices("stays text"), 4);
    assert_rows("path,label,x\na,0,\u22122\nb,0,#REF!\n", "a 0 -2f|b 0 nanf");
    assert_rows("path,label,x\na,0,2\nb,0,(3)\n", "a 0 '2'|b 0 '(3)'");
    assert_int_equal(sandbox_notices("'x' stays text, since '(3)'"), 1);
    assert_refused("path;label;x\na;0;1,250\n", "'x', 1,250 could be a fraction or a count");
    assert_rows("path\tlabel\tx\na\t0\t1,2\nb\t0\t3,10\n", "a 0 '1,2'|b 0 '3,10'");
    assert_rows("path;label;x;y\na;0;-1\u00a0234,500;12'345'678\n", "a 0 -1234.5f 12345678");
    assert_rows("path;label;x;y\na;0;5'11;1234'567\n", "a 0 '5'11' '1234'567'");
    fl_manifest_options options = DEFAULTS;
    options.decimal_mark = ',';
    assert_rows_with("path;label;x;y\na;0;1,250;-1.234.567\n", options, "a 0 1.25f -1234567");
    assert_rows_with("path;label;x;y\na;0;12.34;0.500\n", options, "a 0 '12.34' '0.500'");
}

static void floats_are_read_as_strtod_reads_them(void **state) {
    (void)state;
    for (uint64_t i = 0; i < 5000; i++) {
        uint64_t bits = fl_mix(i + 1);
        double value;
        memcpy(&value, &bits, sizeof value);
        char text[64];
        if (i % 2)
            snprintf(text, sizeof text, "%.*f", (int)(i % 19), (double)(bits >> 20) / 1e9);
        else
            snprintf(text, sizeof text, "%.*e", 16 + (int)(i % 3), isnan(value) ? 0 : value);
        fl_number number;
        assert_true(fl_parse_number(fl_slice_of(text), '.', &number));
        assert_true(number.real == strtod(text, NULL));
    }
    static const char *const others[] = {"", "-", ".", "e5", "1e", "1.2.3", "1 2", "--1", "1e-400"};
    for (size_t i = 0; i < FL_COUNT(others); i++)
        assert_false(fl_parse_number(fl_slice_of(others[i]), '.', &(fl_number){0}));
}

static void numeric_labels_keep_their_values(void **state) {
    (void)state;
    fl_table *table = open_text("path,label\na,10\nb,-1\nc,007\nd,2.0\n", DEFAULTS);
    assert_string_equal(table_rows(table), "a 10|b -1|c 7|d 2");
    assert_int_equal(table->class_count, 0);
    fl_table_release(table);
    assert_rows("path,label\na,1\nb,0.25\n", "a 1f|b 0.25f");
    assert_refused("path,label\na,1\nb,NaN\n", "line 3: the label is 'NaN' where");
    assert_refused("path,label\na,1\nb,\n", "line 3: the label is empty");
    assert_refused("path\tlabel\na\t1\nb\t1.500\n", "line 3: the label 1.500 could be");
    assert_refused("path;label\na;1\nb;1.000\n", "line 3: the label 1.000 could be");
    assert_refused("path,label\na,0.5\nb,9007199254740993\n", "line 3: the label 9007199254740993");
}

static void labels_that_look_like_slips_are_refused(void **state) {
    (void)state;
    fl_manifest_options own = DEFAULTS;
    own.class_count = FL_OWN_CLASSES;
    assert_refused("path,label\na,2\nb,10\nc,l\n", "line 4: the label 'l' is not a number");
    assert_rows_with("path,label\na,2\nb,10\nc,l\n", own, "a 1|b 0|c 2");
    assert_refused("path,label\na,cat\nb,Cat.\n", "line 3: 'Cat.' and 'cat'");
    assert_rows_with("path,label\na,cat\nb,Cat\n", own, "a 1|b 0");
    assert_refused("path,label\na,5\nb,0 5\n", "line 3: the label '0 5' looks like several tags");
    assert_rows("path,label\na,p\u00e9che\nb,p\u00eache\n", "a 0|b 1");
    assert_rows("path,label\na,a\nb,A\nc,None\n", "a 2|b 0|c 1");
    assert_int_equal(sandbox_notices(""), 0);
}

static void given_classes_fix_the_labels(void **state) {
    (void)state;
    fl_manifest_options options = DEFAULTS;
    options.classes = (const char *[]){"dog", "ant", "cat"};
    options.class_count = 3;
    assert_rows_with("path,label\na,cat\nb,dog\n", options, "a 2|b 0");
    assert_rows_with("path,label\na,2\nb,0\n", options, "a 2|b 0");
    assert_refused_with(fl_slice_of("path,label\n\na,cat\nb,cow\nc,cow\n"), options,
                        "line 4: the label 'cow' is not among");
    assert_refused_with(fl_slice_of("a.jpg 2\nb.jpg 3\n"), options,
                        "line 2: the label 3 is outside");
    assert_refused_with(fl_slice_of("a.jpg -1\n"), options, "line 1: the label -1 is outside");
    options.classes = (const char *[]){"7", "3", "5"};
    assert_rows_with("path,label\na,3\nb,7\n", options, "a 1|b 0");
    assert_refused_with(fl_slice_of("a.jpg 3\nb.jpg 1\n"), options, "line 2: the label '1' is not");
}

static void paths_start_from_the_file_or_the_root(void **state) {
    (void)state;
    data_create("images/back\\slash.jpg|images/caf\xe9.jpg");
    char root[1024];
    snprintf(root, sizeof root, "%s", data_path("images/"));
    fl_manifest_options options = DEFAULTS;
    options.root = root;
    assert_rows_with(
        "../a.jpg 0\n/mnt/b.jpg 1\nback\\slash.jpg 2\ncaf\xe9.jpg 3\n", options,
        "images/../a.jpg 0|/mnt/b.jpg 1|images/back\\slash.jpg 2|images/caf\xe9.jpg 3");
    assert_refused("caf\xe9.jpg 3\n", "line 1: 'caf\\xe9.jpg' is in an encoding other than UTF-8");
    assert_refused("C:\\data\\a.jpg 3\n", "line 1: 'C:\\data\\a.jpg' is a place on a Windows");
    assert_refused("unknown://bucket/a.jpg 3\n", "line 1: unknown:// is not supported");
    options.root = "/no/such/folder";
    assert_refused_with(fl_slice_of("a.jpg 0\n"), options, "is not a folder");
}

static void the_fingerprint_follows_the_rows_and_not_their_place(void **state) {
    (void)state;
    static const char *const same = "path,label,x\n/ssd/train/a/1.jpg,0,u\n/ssd/train/b/2.jpg,1,v";
    static const char *const texts[] = {
        "path,label,x\n/mnt/a/1.jpg,0,u\n/mnt/b/2.jpg,1,v",
        "path,label,x\n/mnt/a/1.jpg,0,u\n/mnt/b/3.jpg,1,v",
        "path,label,x\n/mnt/a/1.jpg,0,u\n/mnt/b/2.jpg,2,v",
        "path,label,x\n/mnt/a/1.jpg,0,u\n/mnt/b/2.jpg,1,w",
        "path,label,x\n/mnt/b/2.jpg,1,v\n/mnt/a/1.jpg,0,u",
    };
    uint64_t fingerprint = take_fingerprint(open_text(same, DEFAULTS));
    for (size_t i = 0; i < FL_COUNT(texts); i++)
        assert_int_equal(take_fingerprint(open_text(texts[i], DEFAULTS)) == fingerprint, i == 0);
}

static void a_broken_file_is_refused_with_its_line(void **state) {
    (void)state;
    assert_refused("", "is empty");
    assert_refused("\xef\xbb\xbf \r\n", "is empty");
    assert_refused("path,label\n,\n", "a header but no rows");
    assert_refused("path,label,x\na,0,\"1\r\n2\"\rb,1\n",
                   "line 4: the row that starts with 'b' has only 2");
    assert_refused("path,label\na,b.jpg,0\n", "line 2: the row has 3 columns where 2");
    assert_refused("a.jpg 1\nTotal 1\n", "line 2: 'Total' is not a file");
    assert_refused("path,label\n,0\n", "line 2: the path is empty");
    assert_refused("path,label\na,0\n\"b,1\nc,2\n", "line 3: the quote that opens \"b");
    assert_refused("path,label\n\"a,0\nb\",1\n", "line 2: the path has a line break");
    assert_refused("path,label\na,\"cat\nb,dog\"\n", "line 2: the label has a line break");
    assert_refused("path\tlabel\tx\na.jpg\t0\t\"so\nb.jpg\t1\t5\"\n",
                   "line 2: a quote here runs on");
    assert_refused("a.jpg,0\npath,label\nz.jpg,1\n", "line 1: this row of data comes before");
    assert_refused("path,label\na,x\nb,caf\xe9\n", "line 3: 'caf\\xe9' is in an encoding");
    assert_refused("path,label,x\na,0,\x93q\x94\n", "line 2: '\\x93q\\x94' is in an encoding");
    assert_refused("PK\3\4", "workbook");
    assert_refused_with((fl_slice){"path,label\na,0\0\n", 16}, DEFAULTS, "line 2: there is a zero");
}

static void rows_have_limits(void **state) {
    (void)state;
    static char text[FL_CSV_MAX_RECORD_BYTES + 100];
    size_t start = (size_t)snprintf(text, sizeof text, "path,label,x\n");
    memset(text + start, 'x', sizeof text - start - 1);
    text[start + 1] = text[start + 3] = ',';
    assert_refused(text, "line 2: the row is longer than the limit");
    text[start + FL_CSV_MAX_RECORD_BYTES] = '\0';
    fl_table_release(open_text(text, DEFAULTS));
    memset(text + start + 5, ',', FL_CSV_MAX_COLUMNS);
    assert_refused(text, "line 2: the row has more than the limit");
    text[start + 5 + FL_CSV_MAX_COLUMNS] = '\0';
    assert_rows(text, "x 0 'x'");
}

static bool stop_at_once(void *seen, int64_t rows) {
    *(int64_t *)seen = rows;
    return false;
}

static void progress_can_stop_a_long_file(void **state) {
    (void)state;
    static char buffer[200000];
    fl_text text = fl_text_over(buffer, sizeof buffer);
    for (int i = 0; i < 10000; i++)
        fl_text_add(&text, "%d.jpg c%d\n", i, i % 1000);
    fl_table *table = open_text(buffer, DEFAULTS);
    assert_true(table->rows == 10000 && table->class_count == 1000);
    fl_table_release(table);
    int64_t seen = 0;
    fl_manifest_options options = DEFAULTS;
    options.progress = stop_at_once;
    options.progress_user = &seen;
    fl_error err;
    assert_fails(try_text(fl_slice_of(buffer), options, &table, &err), &err, FL_ERR_INTERRUPTED,
                 "interrupted");
    assert_in_range(seen, 1, 9999);
}

static fl_status open_written(fl_table **out, fl_error *err) {
    return fl_table_manifest(data_path("m.csv"), &DEFAULTS, out, err);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    static const uint16_t text[] = u"path,label,w,note\na.jpg,dog,,x\nb.jpg,cat,2,\n";
    data_write("m.csv", "a.jpg 7", 7);
    assert_survives_faults(open_written, "a.jpg 7");
    skip_without_utf16();
    data_write("m.csv", text, sizeof text - 2);
    assert_survives_faults(open_written, "a.jpg 1 nanf 'x'|b.jpg 0 2f ''");
}

static fl_status open_tagged(fl_table **out, fl_error *err) {
    fl_manifest_options options = DEFAULTS;
    options.path_column = "x/{id:03d}.jpg";
    options.label_delimiter = " ";
    return fl_table_manifest(data_path("m.csv"), &options, out, err);
}

static fl_status open_columns(fl_table **out, fl_error *err) {
    fl_manifest_options options = DEFAULTS;
    options.label_columns = (const char *const[]){"b", "a"};
    options.label_column_count = 2;
    return fl_table_manifest(data_path("m.csv"), &options, out, err);
}

static fl_status open_frame(fl_table **out, fl_error *err) {
    static const int64_t ids[] = {7, 8}, tags[] = {0, 2, 1, 2};
    const fl_column columns[] = {
        {.name = "id", .values = fl_array_value(FL_INT64, 1, &(int64_t){2}, ids)},
        {.name = "label", .values = fl_array_value(FL_INT64, 2, (const int64_t[]){2, 2}, tags)}};
    fl_manifest_params params = fl_manifest_defaults;
    params.options.path_column = "{id}.jpg";
    params.options.label_column = "label";
    params.options.root = data_path(".");
    fl_table *frame;
    *out = NULL;
    FL_TRY(fl_table_arrays(columns, FL_COUNT(columns), NULL, NULL, &frame, err));
    fl_status status = fl_manifest_open(&params, frame, out, err);
    fl_table_release(frame);
    return status;
}

static void any_allocation_may_fail_with_several_labels(void **state) {
    (void)state;
    static const char tagged[] = "id,label\n7,2 0\n8,\n", columns[] = "path,a,b\na.jpg,0,1\n";
    data_write("m.csv", tagged, strlen(tagged));
    assert_survives_faults(open_tagged, "x/007.jpg [1 0 1] 7|x/008.jpg [0 0 0] 8");
    data_write("m.csv", columns, strlen(columns));
    assert_survives_faults(open_columns, "a.jpg [1 0]");
    assert_survives_faults(open_frame, "7.jpg [1 0 1] 7|8.jpg [0 1 1] 8");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(every_way_of_saving_a_table_gives_the_same_rows),
        SANDBOXED(utf16_is_read_in_both_orders_with_or_without_a_mark),
        SANDBOXED(lists_need_no_header),
        SANDBOXED(labels_may_be_left_out),
        SANDBOXED(columns_are_chosen_by_name),
        SANDBOXED(a_column_is_numbers_only_if_nothing_is_lost),
        SANDBOXED(floats_are_read_as_strtod_reads_them),
        SANDBOXED(numeric_labels_keep_their_values),
        SANDBOXED(labels_that_look_like_slips_are_refused),
        SANDBOXED(given_classes_fix_the_labels),
        SANDBOXED(paths_start_from_the_file_or_the_root),
        SANDBOXED(the_fingerprint_follows_the_rows_and_not_their_place),
        SANDBOXED(a_broken_file_is_refused_with_its_line),
        SANDBOXED(rows_have_limits),
        SANDBOXED(progress_can_stop_a_long_file),
        SANDBOXED(any_allocation_may_fail),
        SANDBOXED(any_allocation_may_fail_with_several_labels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
