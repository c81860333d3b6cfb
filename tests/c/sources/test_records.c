/* TFRecord, LMDB, lines and cache() through the C API, with files that are written out here. */
#include "sources/records/crc32c.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/tables.h"

#include <pthread.h>
#include <string.h>

#define BYTES(text) ((fl_bytes){(const uint8_t *)(text), sizeof(text) - 1})

static fl_error err;

static void the_checksum_is_castagnolis_at_every_length(void **state) {
    (void)state;
    assert_int_equal(fl_crc32c_scalar(BYTES("123456789")), 0xe3069283);
    uint8_t noise[80];
    sandbox_fill(1, noise, sizeof noise);
    for (size_t size = 0; size < sizeof noise; size++) {
        fl_bytes tail = {noise + sizeof noise - size, size};
        assert_int_equal(fl_crc32c(tail), fl_crc32c_scalar(tail));
    }
}

/* Row 0 of what `open` makes, kept in `store` and read twice, must have `expected` as its field
 * `name`, or fail for lack of memory, whichever allocation fails. */
static void assert_first_row(fl_status (*open)(fl_dataset **out), fl_step_store store,
                             const char *name, fl_bytes expected) {
    fl_step_cache_options options = FL_STEP_CACHE_OPTIONS_INIT;
    options.store = store;
    for (int64_t count = 0;; count++) {
        fl_dataset *source = NULL, *data = NULL;
        fl_fault_after(count);
        fl_status status = open(&source);
        if (status == FL_OK)
            status = fl_dataset_cache(source, &options, &data, &err);
        for (int visit = 0; status == FL_OK && visit < 2; visit++) {
            fl_sample *sample;
            status = fl_dataset_get(data, 0, &sample, &err);
            if (status == FL_OK) {
                assert_int_equal(fl_sample_get(sample, name)->size_bytes, expected.size);
                assert_memory_equal(fl_sample_get(sample, name)->data, expected.data,
                                    expected.size);
            }
            fl_sample_release(sample);
        }
        bool has_fired = fl_fault_after(-1) < 0;
        fl_dataset_release(source);
        fl_dataset_release(data);
        if (!has_fired || status != FL_ERR_MEMORY)
            assert_ok(status, &err);
        if (!has_fired)
            return;
    }
}

static size_t add_with_crc(uint8_t *into, fl_bytes bytes) {
    uint32_t crc = fl_crc32c(bytes);
    crc = (crc >> 15 | crc << 17) + 0xa282ead8;
    memcpy(into, bytes.data, bytes.size);
    memcpy(into + bytes.size, &crc, sizeof crc);
    return bytes.size + sizeof crc;
}

static fl_status open_tfrecord(fl_dataset **out) {
    return fl_dataset_tfrecord((const char *[]){data_path("a.tfrecord")}, 1, NULL, NULL, out, &err);
}

static void a_list_of_bytes_has_the_layout_that_the_header_gives(void **state) {
    (void)state;
    fl_bytes example = BYTES("\x0a\x10\x0a\x0e\x0a\x01x\x12\x09\x0a\x07\x0a\x01y\x0a\x02zz");
    uint64_t size_bytes = example.size;
    uint8_t file[64];
    size_t end = add_with_crc(file, (fl_bytes){(const uint8_t *)&size_bytes, sizeof size_bytes});
    data_write("a.tfrecord", file, end + add_with_crc(file + end, example));
    assert_first_row(open_tfrecord, FL_STEP_STORE_MEMORY, "x",
                     BYTES("\x80\x03](B\x01\0\0\0yB\x02\0\0\0zze."));
}

static fl_status open_json_lines(fl_dataset **out) {
    return fl_dataset_lines((const char *[]){data_path("a.jsonl")}, 1, NULL, NULL, out, &err);
}

static void json_lines_give_their_keys(void **state) {
    (void)state;
    fl_bytes file = BYTES("{\"n\": [1, 2.5], \"t\": \"a\\nb\"}\r\n");
    data_write("a.jsonl", file.data, file.size);
    fl_dataset *data;
    if (open_json_lines(&data) == FL_ERR_UNSUPPORTED) {
        assert_non_null(strstr(err.message, "libyajl-dev"));
        skip();
    }
    fl_dataset_release(data);
    assert_first_row(open_json_lines, FL_STEP_STORE_DISK, "t", BYTES("a\nb"));
}

static void put(uint8_t *file, size_t offset, uint64_t value, size_t size_bytes) {
    memcpy(file + offset, &value, size_bytes);
}

static fl_status open_lmdb(fl_dataset **out) {
    fl_lmdb_options options = FL_LMDB_OPTIONS_INIT;
    options.bgr_to_rgb = true;
    return fl_dataset_lmdb(data_path("db"), &options, out, &err);
}

static void a_datum_gives_interleaved_pixels(void **state) {
    (void)state;
    enum {
        PAGE = 512,
        LEAF = 2 * PAGE,
        NODE = 400
    };
    fl_bytes datum = BYTES("\x08\x03\x10\x01\x18\x02\x22\x06"
                           "bBgGrR");
    uint8_t file[3 * PAGE] = {0};
    for (size_t meta = 0; meta < LEAF; meta += PAGE) {
        put(file, meta + 16, 0x1beefc0de, 8); /* the magic number and the version */
        put(file, meta + 40, PAGE, 4);
        put(file, meta + 94, 1, 2);  /* the depth */
        put(file, meta + 120, 1, 8); /* the records */
        put(file, meta + 128, 2, 8); /* the root */
        put(file, meta + 136, 2, 8); /* the last page */
    }
    const uint16_t leaf[] = {2, 0, 0, 0, 0, 2, 18, NODE, NODE}, node[] = {datum.size, 0, 0, 2, 'k'};
    memcpy(file + LEAF, leaf, sizeof leaf);
    memcpy(file + LEAF + NODE, node, sizeof node);
    memcpy(file + LEAF + NODE + sizeof node, datum.data, datum.size);
    data_write("db/data.mdb", file, sizeof file);
    assert_first_row(open_lmdb, FL_STEP_STORE_DISK, "image", BYTES("rgbRGB"));
}

enum {
    ROWS = 24,
    READERS = 3
};

static void *read_all_twice(void *data) {
    bool is_right = true;
    for (int64_t i = 0; is_right && i < 2 * (int64_t)ROWS; i++) {
        fl_sample *sample;
        is_right = fl_dataset_get(data, i % ROWS, &sample, NULL) == FL_OK &&
                   *(const char *)fl_sample_get(sample, "text")->data == 'a' + i % ROWS;
        fl_sample_release(sample);
    }
    return is_right ? data : NULL;
}

static void threads_fill_one_store_together(void **state) {
    (void)state;
    char file[2 * ROWS];
    for (size_t i = 0; i < sizeof file; i++)
        file[i] = (char)(i % 2 ? '\n' : 'a' + i / 2);
    const char *path = data_write("a.txt", file, sizeof file);
    fl_dataset *source, *data;
    assert_ok(fl_dataset_lines(&path, 1, NULL, NULL, &source, &err), &err);
    fl_step_cache_options options = FL_STEP_CACHE_OPTIONS_INIT;
    for (options.store = FL_STEP_STORE_DISK; options.store <= FL_STEP_STORE_MEMORY;
         options.store++) {
        assert_ok(fl_dataset_cache(source, &options, &data, &err), &err);
        pthread_t threads[READERS];
        for (size_t i = 0; i < READERS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, read_all_twice, data), 0);
        for (size_t i = 0; i < READERS; i++) {
            void *result;
            pthread_join(threads[i], &result);
            assert_ptr_equal(result, data);
        }
        fl_dataset_release(data);
    }
    assert_true(sandbox_measure("steps-").file_count > 0);
    fl_dataset_release(source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_checksum_is_castagnolis_at_every_length),
        SANDBOXED(a_list_of_bytes_has_the_layout_that_the_header_gives),
        SANDBOXED(json_lines_give_their_keys),
        SANDBOXED(a_datum_gives_interleaved_pixels),
        SANDBOXED(threads_fill_one_store_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
