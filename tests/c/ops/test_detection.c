#include "data/value.h"
#include "io/http/url.h"
#include "kernels/hsv.h"
#include "kernels/masks.h"
#include "sources/coco/shapes.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/guarded.h"
#include "support/image_files.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static fl_error err;

enum {
    WIDTH = 40,
    HEIGHT = 30,
};

static void a_rectangle_is_drawn_from_either_form(void **state) {
    (void)state;
    static const double points[] = {1, 2, 3, 2, 3, 5, 1, 5};
    for (int is_runs = 0; is_runs < 2; is_runs++) {
        fl_shape_writer writer = {0};
        fl_shape_begin(&writer, is_runs ? FL_SHAPE_RUNS : FL_SHAPE_POLYGONS);
        for (size_t i = 0; !is_runs && i < FL_COUNT(points); i++)
            assert_true(fl_shape_add_coordinate(&writer, points[i]));
        assert_true(is_runs ? fl_shape_add_compressed(&writer, fl_slice_of("83304"))
                            : fl_shape_end_polygon(&writer));
        uint8_t mask[6][4] = {{0}}, scratch[7][4] = {{0}};
        assert_true(fl_shape_draw((fl_bytes){writer.bytes, writer.size}, 4, 6, (uint8_t *)scratch,
                                  (uint8_t *)mask));
        for (int y = 0; y < 6; y++)
            for (int x = 0; x < 4; x++)
                assert_int_equal(mask[y][x], x >= 1 && x < 3 && y >= 2 && y < 5);
        fl_free(writer.bytes);
    }
}

static void sparse_masks_are_picked_whole_at_every_width(void **state) {
    (void)state;
    static const int32_t rows[] = {-1, 2, 2, 0, 1, 1};
    fl_arena arena = {0};
    for (int32_t width = 1; width < 100; width++, fl_arena_reset(&arena)) {
        int32_t count = width + 9;
        uint8_t *pixels = make_noise(3 * (size_t)width, &arena);
        uint8_t *out = fl_arena_alloc(&arena, FL_COUNT(rows), (size_t)count);
        int32_t *columns = fl_arena_alloc(&arena, (size_t)count, sizeof *columns);
        for (int32_t i = 0; i < 3 * width; i++)
            pixels[i] = pixels[i] < 8 ? pixels[i] : 0;
        for (int32_t x = 0; x < count; x++)
            columns[x] = FL_MAX(width - 1 - x * 9 / 8, -1);
        fl_mask_source source = {pixels, 1, width, 3, 1, NULL, (uint8_t)(width % 5 ? 0 : 9)};
        assert_true(fl_pick_masks(&source, columns, count, rows, FL_COUNT(rows), &arena, out));
        for (size_t y = 0; y < FL_COUNT(rows); y++)
            for (int32_t x = 0; x < count; x++)
                assert_int_equal(*out++, rows[y] < 0 || columns[x] < 0
                                             ? source.fill
                                             : pixels[rows[y] * width + columns[x]]);
    }
    fl_arena_free(&arena);
}

static void hsv_is_changed_alike_by_every_kernel(void **state) {
    (void)state;
    static uint8_t wanted[3][1 << 14];
    guarded memory[3];
    for (int c = 0; c < 3; c++)
        memory[c] = guarded_create(sizeof wanted[c], (uint64_t)c);
    for (size_t count = 0; count <= sizeof wanted[0]; count += count < 128 ? 1 : 127) {
        fl_hsv_change change = fl_hsv_change_of((double)(count % 21) / 10 - 1,
                                                (double)(count % 13) / 3, (double)(count % 17) / 4);
        uint8_t *planes[3];
        for (size_t c = 0; c < 3; c++) {
            planes[c] = guarded_tail(memory[c], count);
            for (size_t i = 0; i < count; i++) /* few levels make ties between the channels */
                planes[c][i] = wanted[c][i] =
                    (uint8_t)(fl_mix(count << 20 | i << 2 | c) % (i % 2 ? 256 : 4) * 85);
        }
        fl_change_hsv(FL_ISA_SCALAR, (uint8_t *[]){wanted[0], wanted[1], wanted[2]}, count, change);
        fl_change_hsv(fl_isa_active(), planes, count, change);
        for (int c = 0; c < 3; c++)
            assert_true(memcmp(planes[c], wanted[c], count) == 0);
    }
    for (int c = 0; c < 3; c++)
        guarded_destroy(memory[c]);
}

static fl_status add(fl_dataset **data, const char *op, const fl_arg *args, size_t count) {
    fl_dataset *base = *data;
    fl_status status = op ? fl_dataset_map(base, op, args, count, data, &err)
                          : fl_dataset_batch(base, 2, false, data, &err);
    fl_dataset_release(base);
    return status;
}

#define ADD(op, ...)                                                                               \
    do {                                                                                           \
        const fl_arg args[] = {__VA_ARGS__};                                                       \
        FL_TRY(add(data, op, args, FL_COUNT(args)));                                               \
    } while (0)

/* Each source has one image, with a box of no area and then one around a mask of 10 by 20. */
static fl_status open_arrays(fl_dataset **data) {
    static uint8_t image[HEIGHT][WIDTH][3], masks[2][HEIGHT][WIDTH];
    static const float boxes[] = {3, 3, 3, 3, 0, 5, 10, 25};
    static const int64_t labels[] = {4, 7};
    for (int y = 5; y < 25; y++)
        memset(masks[1][y], 1, 10);
    const fl_column columns[] = {
        {"image", .values = fl_array_value(FL_UINT8, 4, (int64_t[]){1, HEIGHT, WIDTH, 3}, image)},
        {"masks", .values = fl_array_value(FL_UINT8, 4, (int64_t[]){1, 2, HEIGHT, WIDTH}, masks)},
        {"boxes", .values = fl_array_value(FL_FLOAT32, 3, (int64_t[]){1, 2, 4}, boxes)},
        {"labels", .values = fl_array_value(FL_INT64, 2, (int64_t[]){1, 2}, labels)},
    };
    FL_TRY(fl_dataset_arrays(columns, FL_COUNT(columns), NULL, NULL, data, &err));
    ADD("annotate", FL_TEXTS("boxes", "boxes"), FL_TEXTS("per_box", "labels"),
        FL_TEXTS("masks", "masks"));
    return FL_OK;
}

static fl_status open_coco(fl_dataset **data) {
    char folder[4096];
    fl_coco_options options = FL_COCO_OPTIONS_INIT;
    options.masks = true;
    snprintf(folder, sizeof folder, "%s", sandbox_path("."));
    FL_TRY(fl_dataset_coco(folder, sandbox_path("a.json"), &options, data, &err));
    ADD("decode_image", FL_NUMBERS("entry_points", 0));
    return FL_OK;
}

static fl_status make_batch(fl_status (*open)(fl_dataset **), fl_dataset **data, fl_batch **batch) {
    FL_TRY(open(data));
    ADD("random_iou_crop", FL_NUMBERS("sampler_options", 1));
    ADD("random_shortest_size", FL_NUMBERS("min_size", 8 * HEIGHT));
    ADD("random_horizontal_flip", FL_NUMBERS("p", 1));
    ADD("center_crop", FL_NUMBERS("size", 8 * HEIGHT + 2, 8 * WIDTH));
    ADD("sanitize_bounding_boxes", FL_NUMBERS("min_size", 1));
    ADD("match_anchors", FL_NUMBERS("size", 8 * HEIGHT + 2, 8 * WIDTH),
        FL_NUMBERS("anchors", 0, 0, 0.5, 1, 0.5, 0, 1, 1));
    FL_TRY(add(data, NULL, NULL, 0));
    ADD("pad_images", FL_NUMBERS("mean", 0.5));
    ADD("pad_boxes", FL_NUMBERS("size", 2));
    fl_loader *loader;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = 0;
    FL_TRY(fl_loader_create(*data, &options, &loader, &err));
    fl_status status = fl_loader_next(loader, batch, &err);
    fl_loader_destroy(loader);
    return status;
}

static void check_batch(const fl_batch *batch) {
    static const float boxes[8] = {240, 41, 320, 201};
    static const int64_t labels[] = {0, 7}, size[] = {242, 320};
    static uint8_t expected[2][256][320];
    for (int y = 41; y < 201; y++)
        memset(expected[0][y] + 240, 1, 80);
    const fl_value *masks = fl_batch_array(batch, "masks");
    assert_int_equal(masks->size_bytes, sizeof expected);
    assert_true(memcmp(masks->data, expected, sizeof expected) == 0);
    assert_memory_equal(fl_batch_array(batch, "boxes")->data, boxes, sizeof boxes);
    assert_memory_equal(fl_batch_array(batch, "anchor_labels")->data, labels, sizeof labels);
    assert_memory_equal(fl_batch_array(batch, "image_size")->data, size, sizeof size);
    const float *pixels = fl_batch_array(batch, "image")->data;
    assert_true(pixels[0] == -0.5F && pixels[(size_t)242 * 320] == 0);
}

static void fail_allocations(fl_status (*open)(fl_dataset **)) {
    bool has_fired = true;
    for (int64_t count = 0; has_fired; count++) {
        fl_dataset *data = NULL;
        fl_batch *batch = NULL;
        fl_fault_after(count);
        fl_status status = make_batch(open, &data, &batch);
        has_fired = fl_fault_after(-1) < 0;
        if (!has_fired || status != FL_ERR_MEMORY) {
            assert_ok(status, &err);
            check_batch(batch);
        }
        fl_batch_release(batch);
        fl_dataset_release(data);
    }
}

static void marked_arrays_move_and_any_allocation_may_fail(void **state) {
    (void)state;
    fail_allocations(open_arrays);
}

static void coco_moves_and_any_allocation_may_fail(void **state) {
    (void)state;
    static const char json[] =
        "{\"images\": [{\"id\": 1, \"file_name\": \"a.jpg\", \"width\": 40, \"height\": 30}],"
        "\"categories\": [{\"id\": 7, \"name\": \"cat\"}], \"annotations\": ["
        "{\"id\": 2, \"image_id\": 1, \"category_id\": 4, \"bbox\": [3, 3, 0, 0],"
        " \"segmentation\": {\"size\": [30, 40], \"counts\": [1200]}},"
        "{\"id\": 1, \"image_id\": 1, \"category_id\": 7, \"bbox\": [0, 5, 10, 20],"
        " \"segmentation\": [[0, 5, 10, 5, 10, 25, 0, 25]]}]}";
    fl_arena arena = {0};
    fl_bytes file =
        make_jpeg_file(&(jpeg_file_spec){.width = WIDTH, .height = HEIGHT, .channels = 3}, &arena);
    mkdir(sandbox_path("%s", ""), 0700);
    sandbox_overwrite(sandbox_path("a.jpg"), 0, file.data, file.size);
    sandbox_overwrite(sandbox_path("a.json"), 0, json, strlen(json));
    fl_arena_free(&arena);

    fl_dataset *data = NULL;
    fl_status status = open_coco(&data);
    fl_dataset_release(data);
    if (status == FL_ERR_UNSUPPORTED) {
        assert_non_null(strstr(err.message, "libyajl-dev"));
        skip();
    }
    fail_allocations(open_coco);
}

static fl_status make_mosaic(const char *folder, fl_dataset **data, fl_batch **batch) {
    const fl_argument given[] = {{"images", FL_ARGUMENT_TEXTS, 1, &folder},
                                 {"kpt_shape", FL_ARGUMENT_NUMBERS, 2, (const double[]){2, 3}},
                                 {"flip_idx", FL_ARGUMENT_NUMBERS, 2, (const double[]){1, 0}}};
    FL_TRY(
        fl_dataset_open(&(fl_arguments){"yolo", given, FL_COUNT(given)}, NULL, NULL, data, &err));
    ADD("decode_image", FL_NUMBERS("entry_points", 0));
    ADD("mosaic", FL_NUMBERS("size", 300), FL_NUMBERS("output_size", 1000), FL_NUMBERS("scale", 1));
    ADD("hsv_jitter", FL_NUMBERS("value", 0.4));
    ADD("random_horizontal_flip", FL_NUMBERS("p", 1));
    ADD("letterbox", FL_NUMBERS("size", 64, 96));
    ADD("convert_bounding_box_format", FL_TEXTS("format", "xywh"));
    FL_TRY(add(data, NULL, NULL, 0));
    ADD("pad_boxes", FL_NUMBERS("size", 4));
    fl_loader *loader;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = 0;
    FL_TRY(fl_loader_create(*data, &options, &loader, &err));
    fl_status status = fl_loader_next(loader, batch, &err);
    fl_loader_destroy(loader);
    return status;
}

static void a_mosaic_of_yolo_files_and_any_allocation_may_fail(void **state) {
    (void)state;
    static const char labels[] = "3 0.5 0.5 0.2 0.2 0.4 0.5 1 0.6 0.5 2";
    fl_arena arena = {0};
    fl_bytes file =
        make_jpeg_file(&(jpeg_file_spec){.width = WIDTH, .height = HEIGHT, .channels = 3}, &arena);
    mkdir(sandbox_path("%s", ""), 0700);
    mkdir(sandbox_path("set"), 0700);
    sandbox_overwrite(sandbox_path("set/a.jpg"), 0, file.data, file.size);
    sandbox_overwrite(sandbox_path("set/a.txt"), 0, labels, strlen(labels));
    const char *folder = fl_arena_print(&arena, "%s", sandbox_path("set"));
    bool has_fired = true;
    for (int64_t count = 0; has_fired; count++) {
        fl_dataset *data = NULL;
        fl_batch *batch = NULL;
        fl_fault_after(count);
        fl_status status = make_mosaic(folder, &data, &batch);
        has_fired = fl_fault_after(-1) < 0;
        if (!has_fired || status != FL_ERR_MEMORY) {
            assert_ok(status, &err);
            const float *boxes = fl_batch_array(batch, "boxes")->data;
            const float *points = fl_batch_array(batch, "keypoints")->data;
            assert_true(*(const int64_t *)fl_batch_array(batch, "box_count")->data >= 2);
            assert_true(points[2] == 2 && points[5] == 1);
            assert_float_equal(points[0], boxes[0], 1e-3);
            assert_float_equal(points[3], boxes[0] + boxes[2], 1e-3);
        }
        fl_batch_release(batch);
        fl_dataset_release(data);
    }
    fl_arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rectangle_is_drawn_from_either_form),
        cmocka_unit_test(sparse_masks_are_picked_whole_at_every_width),
        cmocka_unit_test(hsv_is_changed_alike_by_every_kernel),
        cmocka_unit_test_setup_teardown(a_mosaic_of_yolo_files_and_any_allocation_may_fail,
                                        sandbox_enter, sandbox_leave),
        cmocka_unit_test(marked_arrays_move_and_any_allocation_may_fail),
        cmocka_unit_test_setup_teardown(coco_moves_and_any_allocation_may_fail, sandbox_enter,
                                        sandbox_leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
