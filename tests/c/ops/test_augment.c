/* The kernels of augmentation agree on every instruction set, and its operations work from C. */
#include "base/random.h"
#include "data/value.h"
#include "kernels/color.h"
#include "kernels/halves.h"
#include "kernels/warp.h"
#include "ops/augment/draws.h"
#include "support/check.h"
#include "support/guarded.h"

#include <math.h>
#include <string.h>

static fl_error err;

enum {
    MOST = 300,
    KERNEL_COUNT = 12
};

static uint64_t run_color_kernel(const fl_color_kernels *kernels, int which, size_t count,
                                 const guarded memory[3]) {
    static const float weights[] = {0.4F, 0.2F, 0.1F};
    static const fl_dtype dtypes[] = {FL_FLOAT32, FL_FLOAT16, FL_BFLOAT16};
    size_t item_bytes = which < 9 ? 1 : fl_dtype_bytes(dtypes[which - 9]);
    fl_rng rng = {count, 0};
    uint8_t *at[3], ends[2] = {0};
    for (size_t i = 0; i < 3; i++) {
        uint8_t *all = guarded_tail(memory[i], 4 * MOST);
        for (size_t j = 0; j < 4 * MOST; j++) /* with no bits that make a float infinite */
            all[j] = (uint8_t)fl_rng_next(&rng) & (which < 9 ? 255 : 0xbf);
        at[i] = guarded_tail(memory[i], count * item_bytes);
    }
    float floats[MOST + 4] = {0};
    const uint8_t *rows[] = {at[0], at[1], at[1], at[0], at[1]};
    uint64_t hash = 0;
    switch (which) {
    case 0:
        kernels->gray(at[0], at[1], at[2] - count, count, at[2]);
        break;
    case 1:
        hash = kernels->sum(at[0], count);
        break;
    case 2:
        kernels->extremes(at[0], count, ends);
        break;
    case 3:
        kernels->blend(at[0], at[1], count, 1.37F);
        break;
    case 4:
        kernels->blend_flat(at[0], 99, count, 1.81F);
        break;
    case 5:
        kernels->mask_and_invert(at[0], count, 0xfc, (int32_t)count % 257);
        break;
    case 6:
        kernels->shift_hue(at[0], at[1], at[2], count, (uint8_t)(count * 7));
        break;
    case 7:
        kernels->smooth(at[0] - 10, 9, count, at[1]);
        break;
    case 8:
        kernels->blur_down(rows + 2, weights, 2, count, floats + 2);
        kernels->blur_across(floats + 2, weights, 2, count, at[2]);
        break;
    default:
        kernels->mix(dtypes[which - 9], at[0], at[1], count, 0.3F, 0.7F);
    }
    for (size_t i = 0; i < 3; i++)
        hash = fl_hash_bytes(hash, guarded_tail(memory[i], 4 * MOST), 4 * MOST);
    return fl_hash_bytes(hash, ends, sizeof ends);
}

static void color_kernels_agree_at_every_length(void **state) {
    (void)state;
    guarded memory[3];
    for (size_t i = 0; i < 3; i++)
        memory[i] = guarded_create(4 * MOST, i);
    uint64_t all = 0;
    for (int which = 0; which < KERNEL_COUNT; which++) {
        for (size_t count = 0; count <= MOST; count += count < 70 ? 1 : 31) {
            uint64_t hash =
                run_color_kernel(fl_color_kernels_for(FL_ISA_SCALAR), which, count, memory);
            assert_int_equal(
                run_color_kernel(fl_color_kernels_for(fl_isa_active()), which, count, memory),
                hash);
            all = fl_hash_add(all, hash);
        }
    }
    /* Other CPUs and compilers must give this too. */
    assert_int_equal(all, UINT64_C(0x5bdf701825517e41));
    for (size_t i = 0; i < 3; i++)
        guarded_destroy(memory[i]);
}

static uint64_t run_timm_kernels(const fl_color_kernels *kernels, size_t count, guarded memory) {
    uint8_t *levels = guarded_tail(memory, count), others[MOST];
    float sums[MOST] = {0}, noise[FL_NOISE_BLOCK];
    fl_rng rng = {count, 0};
    for (size_t i = 0; i < count; i++) {
        levels[i] = (uint8_t)fl_rng_next(&rng);
        others[i] = (uint8_t)fl_rng_next(&rng);
    }
    kernels->add_to_dark(levels, count, 99);
    kernels->mix(FL_UINT8, levels, others, count, 0.25F, 0.75F);
    kernels->add_scaled(levels, 0.7F, count, sums);
    kernels->add_scaled(others, 0.4F, count, sums);
    kernels->truncate(sums, count, levels);
    kernels->noise(count, 3, noise);
    return fl_hash_bytes(fl_hash_bytes(0, noise, sizeof noise), levels, count);
}

static void timm_kernels_agree_at_every_length(void **state) {
    (void)state;
    guarded memory = guarded_create(MOST, 1);
    uint64_t all = 0;
    for (size_t count = 0; count <= MOST; count++) {
        uint64_t hash = run_timm_kernels(fl_color_kernels_for(FL_ISA_SCALAR), count, memory);
        assert_int_equal(run_timm_kernels(fl_color_kernels_for(fl_isa_active()), count, memory),
                         hash);
        all = fl_hash_add(all, hash);
    }
    assert_int_equal(all, UINT64_C(0xcaf9c6142afa2e66));
    guarded_destroy(memory);
}

static void warps_agree_and_stay_within_their_planes(void **state) {
    (void)state;
    enum {
        BYTES = 1 << 14
    };
    guarded in = guarded_create(BYTES, 1), out = guarded_create(BYTES, 2);
    fl_arena arena = {0};
    fl_rng rng = {5, 0};
    uint64_t all = 0;
    for (int trial = 0; trial < 300; trial++) {
        double m[6], reach = trial % 10 ? 1.2 : 1e9;
        for (size_t i = 0; i < 6; i++) {
            m[i] = fl_rng_uniform(&rng, -reach, reach) * (i % 3 == 2 ? 8 : 1);
            m[i] = trial % 4 ? m[i] : rint(2 * m[i]) / 2; /* which puts places on the edges */
        }
        fl_warp warp = {.width = 1 + trial % 23,
                        .height = 1 + trial % 19,
                        .channels = 1 + trial / 3 % 4,
                        .inverse = m,
                        .filter = (fl_filter)(trial % 3),
                        .fill = (const uint8_t[]){1, 2, 3, 4},
                        .out_width = trial % 7 ? 1 + trial % 41 : 300,
                        .out_height = 1 + trial % 11};
        m[0] /= trial % 7 ? 1 : 30;
        m[3] /= trial % 7 ? 1 : 30;
        size_t in_bytes = (size_t)(warp.width * (warp.height * warp.channels + 1)) + 1;
        size_t out_bytes = (size_t)(warp.out_width * warp.out_height) * (size_t)warp.channels;
        uint8_t *planes = trial % 2 ? guarded_tail(in, in_bytes) : in.begin;
        for (size_t i = 0; i < in_bytes; i++)
            planes[i] = (uint8_t)fl_rng_next(&rng);
        warp.planes = planes;
        warp.out = guarded_tail(out, out_bytes);
        assert_true(fl_warp_planes(FL_ISA_SCALAR, &warp, &arena));
        uint64_t hash = fl_hash_bytes(0, warp.out, out_bytes);
        memset(warp.out, 0, out_bytes);
        assert_true(fl_warp_planes(fl_isa_active(), &warp, &arena));
        assert_int_equal(fl_hash_bytes(0, warp.out, out_bytes), hash);
        all = fl_hash_add(all, hash);
        fl_arena_reset(&arena);
    }
    assert_int_equal(all, UINT64_C(0xe0a211ab01b75f16));
    fl_arena_free(&arena);
    guarded_destroy(in);
    guarded_destroy(out);
}

static void halves_convert_both_ways_and_round_to_even(void **state) {
    (void)state;
    for (uint16_t half = 0; half < 0x7c00; half++) {
        int exponent = half >> 10, mantissa = half & 1023;
        float step = ldexpf(1, FL_MAX(exponent, 1) - 25);
        float value = (float)(mantissa + (exponent ? 1024 : 0)) * step;
        assert_true(fl_float_of_float16(half | 0x8000) == -value);
        assert_int_equal(fl_float16_of(-value - step * 0.49F), half | 0x8000);
        assert_int_equal(fl_float16_of(value + step / 2), half + half % 2);
    }
    assert_int_equal(fl_float16_of(1e9F), 0x7c00);
    assert_true(isinf(fl_float_of_float16(0x7c00)));
    assert_true(isnan(fl_float_of_float16(fl_float16_of(NAN))));
    assert_true(isnan(fl_float_of_bfloat16(fl_bfloat16_of(fl_float_of_bits(0x7fffffff)))));
    assert_int_equal(fl_bfloat16_of(1 + 0x3p-8F), 0x3f82);
}

static void directions_are_those_of_the_c_library(void **state) {
    (void)state;
    for (int step = -2000; step < 2000; step++) {
        double degrees = step * 0.37;
        fl_direction direction = fl_direction_of(degrees);
        assert_true(fabs(direction.cos - cos(degrees * M_PI / 180)) < 4e-15);
        assert_true(fabs(direction.sin - sin(degrees * M_PI / 180)) < 4e-15);
        assert_true(fabs(fl_pillow_direction_of(degrees).cos - direction.cos) < 4e-15);
        assert_true(fabs(fl_pillow_direction_of(degrees).sin - direction.sin) < 4e-15);
    }
    assert_true(fl_direction_of(-270).cos == 0 && fl_direction_of(-270).sin == 1);
}

#define OP(name, ...)                                                                              \
    {                                                                                              \
        (name), (const fl_arg[]){__VA_ARGS__},                                                     \
            sizeof((const fl_arg[]){__VA_ARGS__}) / sizeof(fl_arg), NULL, 0                        \
    }

static fl_status add(fl_dataset **data, const fl_op_spec *op) {
    fl_dataset *base = *data;
    fl_status status = op ? fl_dataset_map_nested(base, op, data, &err)
                          : fl_dataset_batch(base, 4, false, data, &err);
    fl_dataset_release(base);
    return status;
}

static fl_status make_source(fl_dataset **data) {
    static uint8_t pixels[4][9][11][3];
    static const int64_t labels[] = {0, 1, 2, 1}, shape[] = {4, 9, 11, 3};
    for (size_t i = 0; i < sizeof pixels; i++)
        ((uint8_t *)pixels)[i] = (uint8_t)(i * i % 251);
    const fl_column columns[] = {
        {.name = "image", .values = fl_array_value(FL_UINT8, 4, shape, pixels)},
        {.name = "label", .values = fl_array_value(FL_INT64, 1, shape, labels)}};
    return fl_dataset_arrays(columns, 2, NULL, NULL, data, &err);
}

static fl_status make_pipeline(fl_dataset **data) {
    const fl_op_spec colors[] = {
        OP("color_jitter", FL_NUMBERS("contrast", 0.4), FL_NUMBERS("hue", 0.1)),
        OP("gaussian_blur", FL_NUMBERS("kernel_size", 5))};
    const fl_op_spec first[] = {{"random_choice", NULL, 0, colors, 2},
                                OP("rand_augment", FL_NUMBERS("num_ops", 12)),
                                {.name = "to_tensor"},
                                OP("random_erasing", FL_TEXTS("value", "random"))};
    const fl_op_spec views[] = {
        {"compose", NULL, 0, first, 4},
        OP("random_affine", FL_NUMBERS("degrees", 40), FL_TEXTS("interpolation", "bilinear"))};
    const fl_op_spec mixes[] = {OP("mixup", FL_NUMBERS("num_classes", 3)),
                                OP("cutmix", FL_NUMBERS("num_classes", 3))};
    FL_TRY(make_source(data));
    FL_TRY(add(data,
               &(fl_op_spec){"views", &(fl_arg)FL_TEXTS("names", "image", "other"), 1, views, 2}));
    FL_TRY(add(data, NULL));
    return add(data, &(fl_op_spec){"random_apply", &(fl_arg)FL_NUMBERS("p", 1), 1, mixes, 2});
}

static fl_status make_timm_pipeline(fl_dataset **data) {
    const fl_op_spec first[] = {OP("timm_augment", FL_TEXTS("config", "rand-m7-mstd1-n30")),
                                OP("timm_augment", FL_TEXTS("config", "3a")),
                                {.name = "to_tensor"},
                                OP("random_erasing", FL_TEXTS("mode", "pixel"))};
    const fl_op_spec views[] = {{"compose", NULL, 0, first, 4},
                                OP("timm_augment", FL_TEXTS("config", "augmix"))};
    const fl_op_spec mix = OP("timm_mixup", FL_NUMBERS("num_classes", 3),
                              FL_NUMBERS("cutmix_alpha", 1), FL_TEXTS("mode", "elem"));
    FL_TRY(make_source(data));
    fl_dataset *source = *data;
    fl_status status = fl_dataset_repeated_augmentation(source, 2, 0, data, &err);
    fl_dataset_release(source);
    FL_TRY(status);
    FL_TRY(add(data,
               &(fl_op_spec){"views", &(fl_arg)FL_TEXTS("names", "image", "other"), 1, views, 2}));
    FL_TRY(add(data, NULL));
    return add(data, &mix);
}

static fl_status hash_first_batch(fl_status (*make)(fl_dataset **), uint64_t *hash) {
    static const char *const names[] = {"image", "other", "label"};
    fl_dataset *data = NULL;
    fl_loader *loader = NULL;
    fl_batch *batch = NULL;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = 0;
    fl_status status = make(&data);
    if (status == FL_OK)
        status = fl_loader_create(data, &options, &loader, &err);
    if (status == FL_OK)
        status = fl_loader_next(loader, &batch, &err);
    *hash = 0;
    for (size_t i = 0; status == FL_OK && i < FL_COUNT(names); i++) {
        const fl_value *array = fl_batch_array(batch, names[i]);
        *hash = fl_hash_bytes(*hash, array->data, array->size_bytes);
    }
    fl_batch_release(batch);
    fl_loader_destroy(loader);
    fl_dataset_release(data);
    return status;
}

static void fail_each_allocation(fl_status (*make)(fl_dataset **), uint64_t expected) {
    bool has_fired = true;
    for (int64_t count = 0; has_fired; count++) {
        uint64_t hash;
        fl_fault_after(count);
        fl_status status = hash_first_batch(make, &hash);
        has_fired = fl_fault_after(-1) < 0;
        if (has_fired && status == FL_ERR_MEMORY)
            continue;
        assert_ok(status, &err);
        assert_int_equal(hash, expected);
    }
}

static void a_nested_pipeline_is_the_same_everywhere_and_any_allocation_may_fail(void **state) {
    (void)state;
    fail_each_allocation(make_pipeline, UINT64_C(0x0553265336dca85d));
    fail_each_allocation(make_timm_pipeline, UINT64_C(0x364cd3085952f6c6));
}

static fl_status move_two_images(fl_sample **out) {
    const fl_op_spec copies[] = {{.name = "compose"}, {.name = "compose"}};
    const fl_op_spec flip = {.name = "random_horizontal_flip"};
    const fl_op_spec moves[] = {OP("random_crop", FL_NUMBERS("size", 5)),
                                {"compose", NULL, 0, &flip, 1}};
    fl_dataset *data = NULL;
    fl_status status = make_source(&data);
    if (status == FL_OK)
        status =
            add(&data, &(fl_op_spec){"views", &(fl_arg)FL_TEXTS("names", "a", "b"), 1, copies, 2});
    if (status == FL_OK)
        status = add(&data,
                     &(fl_op_spec){"together", &(fl_arg)FL_TEXTS("fields", "a", "b"), 1, moves, 2});
    if (status == FL_OK)
        status = fl_dataset_get(data, 1, out, &err);
    fl_dataset_release(data);
    return status;
}

static void two_images_move_together_and_any_allocation_may_fail(void **state) {
    (void)state;
    bool has_fired = true;
    for (int64_t count = 0; has_fired; count++) {
        fl_sample *sample = NULL;
        fl_fault_after(count);
        fl_status status = move_two_images(&sample);
        has_fired = fl_fault_after(-1) < 0;
        if (has_fired && status == FL_ERR_MEMORY)
            continue;
        assert_ok(status, &err);
        assert_memory_equal(fl_sample_get(sample, "a")->data, fl_sample_get(sample, "b")->data, 75);
        fl_sample_release(sample);
    }
}

static void bad_trees_are_refused(void **state) {
    (void)state;
    fl_dataset *data, *out;
    fl_op_spec loop = {"compose", NULL, 0, &loop, 1}, leaf = {"grayscale", NULL, 0, &loop, 1};
    const fl_op_spec empty[] = {{.name = "compose"}, {.name = "compose"}};
    fl_op_spec twins = {"views", &(fl_arg)FL_TEXTS("names", "a", "a"), 1, empty, 2};
    assert_ok(make_source(&data), &err);
    assert_fails(fl_dataset_map_nested(data, &loop, &out, &err), &err, FL_ERR_ARGUMENT, "16 deep");
    assert_fails(fl_dataset_map_nested(data, &leaf, &out, &err), &err, FL_ERR_ARGUMENT, "holds no");
    assert_fails(fl_dataset_map_nested(data, &twins, &out, &err), &err, FL_ERR_ARGUMENT,
                 "two views are named 'a'");
    twins.op_count = 1;
    assert_fails(fl_dataset_map_nested(data, &twins, &out, &err), &err, FL_ERR_ARGUMENT,
                 "2 names for 1 views");
    assert_fails(fl_dataset_map(data, "compose", NULL, 0, &out, &err), &err, FL_ERR_ARGUMENT,
                 "fl_dataset_map_nested");
    assert_null(out);
    fl_dataset_release(data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(color_kernels_agree_at_every_length),
        cmocka_unit_test(timm_kernels_agree_at_every_length),
        cmocka_unit_test(warps_agree_and_stay_within_their_planes),
        cmocka_unit_test(halves_convert_both_ways_and_round_to_even),
        cmocka_unit_test(directions_are_those_of_the_c_library),
        cmocka_unit_test(a_nested_pipeline_is_the_same_everywhere_and_any_allocation_may_fail),
        cmocka_unit_test(two_images_move_together_and_any_allocation_may_fail),
        cmocka_unit_test(bad_trees_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
