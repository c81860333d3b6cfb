#include "pipeline/dataset.h"
#include "sources/shards/index.h"
#include "sources/shards/tar.h"
#include "sources/shards/webdataset.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/image_files.h"
#include "support/tables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

enum {
    RECORDS = 5
};

static void write_shard(const char *name, int first, int count) {
    fl_output *output;
    fl_error err;
    uint64_t offset = 0;
    assert_ok(fl_output_open(data_path(name), &output, &err), &err);
    for (int i = first; i < first + count; i++) {
        char member[32], digits[16];
        snprintf(member, sizeof member, "%d.cls", i);
        size_t size = (size_t)snprintf(digits, sizeof digits, "%d", i);
        assert_ok(fl_tar_write(output, &offset, member, (fl_bytes){(uint8_t *)digits, size}, &err),
                  &err);
    }
    assert_ok(fl_tar_write_end(output, &offset, &err), &err);
    assert_ok(fl_output_publish(output, &err), &err);
    fl_output_close(output);
}

static void write_gzip(const char *name, const uint8_t *data, size_t size_bytes) {
    gzFile file = gzopen(data_path(name), "wb1");
    assert_int_equal(gzwrite(file, data, (unsigned)size_bytes), size_bytes);
    assert_int_equal(gzclose(file), Z_OK);
}

static fl_status open_shards(const char *name, const fl_shard_options *options, fl_dataset **out,
                             fl_error *err) {
    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s", data_path(name));
    return fl_dataset_webdataset((const char *[]){pattern}, 1, true, options, out, err);
}

static fl_status check_class(const fl_dataset *data, int64_t row, int64_t expected, fl_error *err) {
    fl_sample *sample;
    FL_TRY(fl_dataset_get(data, row, &sample, err));
    assert_int_equal(*(const int64_t *)fl_sample_get(sample, "cls")->data, expected);
    fl_sample_release(sample);
    return FL_OK;
}

/* Fails each allocation in turn. */
static void sweep_faults(fl_status (*attempt)(fl_error *err)) {
    for (int64_t count = 0, left = -1; left < 0; count++) {
        fl_error err;
        fl_fault_after(count);
        fl_status status = attempt(&err);
        left = fl_fault_after(-1);
        if (left >= 0 || status != FL_ERR_MEMORY)
            assert_ok(status, &err);
    }
}

static void an_input_gives_the_bytes_at_any_offset(void **state) {
    (void)state;
    fl_arena arena = {0};
    const size_t size = 300000;
    const uint8_t *noise = make_noise(size, &arena);
    data_write("plain", noise, size);
    write_gzip("packed", noise, size);
    for (int way = 0; way < 3; way++) {
        fl_input *input;
        fl_error err;
        fl_bytes got;
        fl_input_options options = {.is_sparse = way == 1};
        const char *path = data_path(way < 2 ? "plain" : "packed");
        assert_ok(fl_input_open(path, &options, &input, &err), &err);
        for (uint64_t at = 0, turn = 1; at < size;
             at += fl_mix(turn) % (turn % 9 ? 900 : 90000), turn++) {
            size_t wanted = fl_mix(~turn) % 9000;
            uint64_t floor = at - FL_MIN(at, 50);
            fl_input_skip_to(input, floor);
            for (int back = 0; back < 2; back++) {
                uint64_t offset = back ? floor : at;
                assert_ok(fl_input_look(input, offset, wanted, &got, &err), &err);
                assert_in_range(got.size, FL_MIN(wanted, size - offset), size - offset);
                assert_int_equal(memcmp(got.data, noise + offset, got.size), 0);
            }
        }
        assert_ok(fl_input_look(input, size, 1, &got, &err), &err);
        assert_int_equal(got.size, 0);
        fl_input_close(input);
    }
    fl_arena_free(&arena);
}

static void an_index_finds_every_span(void **state) {
    (void)state;
    fl_record_frame frames[100], found;
    fl_index_builder builder = {0};
    uint64_t end = 0;
    int64_t blanks = 0;
    for (uint64_t i = 0; i < FL_COUNT(frames); i++) {
        uint64_t start = end + (i % 3 ? 0 : fl_mix(i) >> (24 + i % 40));
        blanks += i % 15 == 6;
        end = start + 1 + (fl_mix(~i) >> (35 + i % 29));
        frames[i] = (fl_record_frame){
            .start = start, .end = end, .digest = (uint32_t)fl_mix(i), .blanks = blanks};
        assert_true(fl_index_add(&builder, &frames[i]));
    }
    fl_shard_index index = {.revision = {end, 0}};
    assert_true(fl_index_finish(&builder, &index));
    for (size_t i = 0; i < FL_COUNT(frames); i++) {
        assert_true(fl_index_find(&index, (int64_t)i, &found));
        assert_int_equal(found.start, frames[i].start);
        assert_int_equal(found.end, frames[i].end);
        assert_int_equal(found.digest, frames[i].digest);
        assert_int_equal(found.blanks, frames[i].blanks);
    }
    index.revision.size_bytes--;
    assert_false(fl_index_find(&index, FL_COUNT(frames) - 1, &found));
    fl_free(index.owned);
    fl_index_builder_free(&builder);
}

static void a_stream_resumes_after_any_record(void **state) {
    (void)state;
    write_shard("a.tar", 0, RECORDS);
    fl_webdataset_params params = {{(const char *[]){data_path("a.tar")}, 1, FL_SHARD_OPTIONS_INIT},
                                   true};
    params.shards.options.stream = 1;
    const fl_source_type *type = fl_registry_find(FL_REGISTRY_SOURCE, "webdataset");
    fl_table *table;
    fl_error err;
    assert_ok(type->open(&params, &(fl_opening){0}, &table, &err), &err);
    const fl_stream_ops *ops = table->ops->stream;
    fl_record_place place = {0}, after;
    void *reader;
    for (int64_t i = 0; i <= RECORDS; i++, place = after) {
        fl_bytes record;
        fl_io io = {0};
        assert_ok(ops->open(table, 0, place, &reader, &err), &err);
        assert_int_equal(ops->next(reader, &record, &after, &io, &err),
                         i < RECORDS ? FL_OK : FL_END);
        assert_true(io.bytes > 0);
        if (i < RECORDS) {
            fl_sample *sample = fl_sample_create();
            assert_ok(ops->parse(table, 0, place, record, sample, &err), &err);
            assert_int_equal(*(const int64_t *)fl_sample_get(sample, "cls")->data, i);
            fl_sample_release(sample);
        }
        ops->close(reader);
    }
    assert_fails(
        ops->open(table, 0, (fl_record_place){.number = 3, .offset = 1 << 20}, &reader, &err), &err,
        FL_ERR_STATE, "a.tar");
    fl_table_release(table);
}

static fl_status index_and_read(fl_error *err) {
    char index[4096];
    snprintf(index, sizeof index, "%s", data_path("a.index"));
    fl_shard_options options = FL_SHARD_OPTIONS_INIT;
    options.index = index;
    fl_dataset *data, *indexed = NULL;
    FL_TRY(open_shards("{a,b}*", NULL, &data, err));
    fl_status status = fl_write_index(data, index, NULL, NULL, err);
    if (status == FL_OK)
        status = open_shards("", &options, &indexed, err);
    if (status == FL_OK)
        status = check_class(indexed, RECORDS + 1, RECORDS + 1, err);
    fl_dataset_release(indexed);
    fl_dataset_release(data);
    return status;
}

static void indexing_survives_any_failed_allocation(void **state) {
    (void)state;
    write_shard("a.tar", 0, RECORDS);
    write_shard("b.tar", RECORDS, 2);
    setenv("FEEDLINE_CACHE_LIMIT", "0", 1); /* so that every try reads the shards */
    sweep_faults(index_and_read);
}

static fl_status read_through_link(fl_error *err) {
    fl_dataset *data;
    FL_TRY(open_shards("", NULL, &data, err));
    fl_status status = data->is_stream ? FL_OK : check_class(data, 1, 7, err);
    fl_dataset_release(data);
    return status;
}

static void a_hard_link_survives_any_failed_allocation(void **state) {
    (void)state;
    char tar[5][FL_TAR_BLOCK_BYTES] = {"0.cls", "7", "1.cls"};
    tar[0][124] = '1';                               /* the size */
    memcpy(tar[2] + 156, "10.cls", sizeof "10.cls"); /* the type and the target */
    for (size_t block = 0; block <= 2; block += 2) {
        unsigned sum = 8 * ' ';
        for (size_t i = 0; i < FL_TAR_BLOCK_BYTES; i++)
            sum += (unsigned char)tar[block][i];
        snprintf(tar[block] + 148, 8, "%06o", sum & 0777777);
    }
    data_write("a.tar", tar, sizeof tar);
    fl_dataset *data;
    fl_error err;
    assert_ok(open_shards("", NULL, &data, &err), &err);
    assert_int_equal(fl_dataset_length(data), 2);
    fl_dataset_release(data);
    sweep_faults(read_through_link);
    write_gzip("a.tar", (const uint8_t *)tar, sizeof tar); /* a stream, whose head has the link */
    sweep_faults(read_through_link);
}

static bool refuse(void *user, int64_t rows) {
    (void)user, (void)rows;
    return false;
}

static void progress_can_stop_indexing(void **state) {
    (void)state;
    write_shard("a.tar", 0, RECORDS);
    fl_shard_options options = FL_SHARD_OPTIONS_INIT;
    options.progress = refuse;
    fl_dataset *data;
    fl_error err;
    assert_fails(open_shards("a.tar", &options, &data, &err), &err, FL_ERR_INTERRUPTED, "");
    assert_null(data);
}

static fl_status pack_and_read(fl_error *err) {
    fl_dataset *images, *packed = NULL;
    fl_pack_options options = FL_PACK_OPTIONS_INIT;
    options.resize = 8;
    options.threads = 0;
    options.overwrite = true;
    FL_TRY(fl_dataset_image_folder(data_path("in"), NULL, &images, err));
    fl_status status = fl_write_shards(images, data_path("out"), &options, err);
    int64_t left = fl_fault_after(-1);
    if (status == FL_OK) {
        assert_ok(open_shards("out", NULL, &packed, err), err);
        assert_string_equal(fl_dataset_class_name(packed, 0), "cat");
        assert_ok(check_class(packed, 0, 0, err), err);
    }
    fl_fault_after(left);
    fl_dataset_release(packed);
    fl_dataset_release(images);
    return status;
}

static void packing_survives_any_failed_allocation(void **state) {
    (void)state;
    fl_arena arena = {0};
    fl_bytes file =
        make_jpeg_file(&(jpeg_file_spec){.width = 24, .height = 16, .channels = 3}, &arena);
    data_write("in/cat/0.jpg", file.data, file.size);
    sweep_faults(pack_and_read);
    fl_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        SANDBOXED(an_input_gives_the_bytes_at_any_offset),
        cmocka_unit_test(an_index_finds_every_span),
        SANDBOXED(a_stream_resumes_after_any_record),
        SANDBOXED(indexing_survives_any_failed_allocation),
        SANDBOXED(a_hard_link_survives_any_failed_allocation),
        SANDBOXED(progress_can_stop_indexing),
        SANDBOXED(packing_survives_any_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
