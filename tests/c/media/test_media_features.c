/* The kernel of audio features against its definition, and the operations at every short length. */
#include "features/kernel.h"
#include "support/check.h"
#include "support/guarded.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST = 512
};

static float *noise_before_guard(guarded memory, size_t count) {
    float *samples = (float *)guarded_tail(memory, count * sizeof *samples);
    for (size_t i = 0; i < count; i++)
        samples[i] = (float)sin((double)(i * i));
    return samples;
}

static double log_power(const float *frame, int size, int bin) {
    double re = 0, im = 0;
    for (int i = 0; i < size; i++) {
        re += frame[i] * cos(2 * M_PI * bin * i / size);
        im += frame[i] * sin(2 * M_PI * bin * i / size);
    }
    return log(re * re + im * im + 1);
}

static void check_size(guarded memory, int size) {
    static const float one = 1;
    float window[MOST];
    fft_root roots[MOST];
    mel_band bands[MOST];
    for (int i = 0; i < size; i++) {
        window[i] = 1;
        roots[i] = (fft_root){(float)cos(2 * M_PI * i / size), (float)-sin(2 * M_PI * i / size)};
        bands[i] = (mel_band){i, 1, &one};
    }
    mel_plan plan = {size,  .window = window, size,           roots,         false, size / 2 + 1,
                     bands, .offset = 1,      .floor = 1e-9F, .log_scale = 1};
    const float *samples = noise_before_guard(memory, (size_t)size + BLOCK_FRAMES - 1);
    const float *frames[BLOCK_FRAMES];
    for (int i = 0; i < BLOCK_FRAMES; i++)
        frames[i] = samples + i;
    block_row portable[MOST], chosen[MOST];
    void *work = aligned_alloc(32, mel_work_bytes(&plan));
    assert_true(mel_block_portable(&plan, frames, work, portable));
    assert_true(choose_mel_kernel()(&plan, frames, work, chosen));
    free(work);
    assert_memory_equal(portable, chosen, (size_t)plan.band_count * sizeof *chosen);
    for (int bin = 0; bin < plan.band_count; bin++) {
        int lane = (bin + size) % BLOCK_FRAMES;
        assert_true(fabs(chosen[bin][lane] - log_power(frames[lane], size, bin)) < 2e-5);
    }
}

static void the_kernels_agree_with_each_other_and_the_definition(void **state) {
    (void)state;
    guarded memory = guarded_create(2 * MOST * sizeof(float), 1);
    for (int size = 2; size <= 100; size++)
        check_size(memory, size);
    check_size(memory, 400);
    check_size(memory, MOST);
    guarded_destroy(memory);
}

#define NUMBER(name, value)                                                                        \
    {                                                                                              \
        name, FL_ARGUMENT_NUMBERS, 1, &(double) {                                                  \
            value                                                                                  \
        }                                                                                          \
    }
#define OP(name, ...)                                                                              \
    {                                                                                              \
        name, (fl_argument[]){__VA_ARGS__},                                                        \
            sizeof((fl_argument[]){__VA_ARGS__}) / sizeof(fl_argument)                             \
    }

static void check_result(const float *audio, int64_t length, const fl_arguments *op,
                         const char *field) {
    int64_t rate = 16000;
    const fl_column columns[] = {
        {"audio", .values = {FL_KIND_ARRAY, FL_FLOAT32, 2, {1, length}, audio, (size_t)length * 4}},
        {"sample_rate", .values = {FL_KIND_ARRAY, FL_INT64, 1, {1}, &rate, sizeof rate}}};
    fl_error err;
    fl_dataset *source, *data;
    fl_sample *sample;
    assert_ok(fl_dataset_arrays(columns, 2, NULL, NULL, &source, &err), &err);
    assert_ok(fl_dataset_map_typed(source, op, &data, &err), &err);
    assert_ok(fl_dataset_get(data, 0, &sample, &err), &err);
    const fl_value *result = fl_sample_get(sample, field);
    for (size_t i = 0; i < result->size_bytes / sizeof(float); i++)
        assert_true(fabsf(((const float *)result->data)[i]) < 1e4F);
    fl_sample_release(sample);
    fl_dataset_release(data);
    fl_dataset_release(source);
}

static void no_operation_reads_past_a_short_recording(void **state) {
    (void)state;
    fl_error err;
    assert_ok(fl_plugin_load(MEDIA_PLUGIN, &err), &err);
    const struct {
        const char *field;
        fl_arguments op;
    } cases[] = {
        {"input_features", OP("whisper_features", NUMBER("chunk_length", 1), NUMBER("n_mels", 4))},
        {"spectrogram", OP("mel_spectrogram", NUMBER("n_fft", 21), NUMBER("hop_length", 3))},
        {"spectrogram", OP("mel_spectrogram", NUMBER("n_fft", 16), NUMBER("center", 0),
                           NUMBER("f_max", 90000), NUMBER("n_mels", 2))},
        {"fbank", OP("kaldi_fbank", NUMBER("frame_length", 1.5), NUMBER("frame_shift", 0.2),
                     NUMBER("snip_edges", 0), NUMBER("use_energy", 1), NUMBER("dither", 1))},
        {"fbank", OP("kaldi_fbank", NUMBER("frame_length", 1), NUMBER("frame_shift", 0.2),
                     NUMBER("subtract_mean", 1), NUMBER("scale", 2))},
        {"audio", OP("speed_perturbation", NUMBER("factors", 0.9))},
        {"audio", OP("speed_perturbation", NUMBER("factors", 10))},
        {"audio", OP("add_noise", NUMBER("snr", 0))},
        {"audio", OP("gain", NUMBER("gain_db", 6))},
    };
    guarded memory = guarded_create(MOST * sizeof(float), 1);
    for (int64_t length = 1; length < 60; length++)
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
            check_result(noise_before_guard(memory, (size_t)length), length, &cases[i].op,
                         cases[i].field);
    guarded_destroy(memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_kernels_agree_with_each_other_and_the_definition),
        cmocka_unit_test(no_operation_reads_past_a_short_recording),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
