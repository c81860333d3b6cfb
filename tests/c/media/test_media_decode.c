/* decode_audio and decode_video through the C API, on files that ffmpeg writes. */
#include "base/hash.h"
#include "support/cache_sandbox.h"
#include "support/check.h"
#include "support/tables.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    RATE = 48000,
    CLIP_FRAMES = 4,
    STRIDE = 3
};

/* One second of a tone, and frames whose grey tells their index. */
static const char inputs[] =
    "-f lavfi -i 'aevalsrc=sin(2*PI*440*t)/2:s=48000:d=1' "
    "-f lavfi -i 'color=s=64x48:r=24:d=1,format=yuv420p,geq=lum=16+8*N:cb=128:cr=128'";

typedef struct recording {
    const char *name, *options;
} recording;

static const recording sounds[] = {{"s16.wav", ""},          {"s16.aiff", ""},
                                   {"s24.flac", ""},         {"layer3.mp3", "-q:a 2"},
                                   {"vorbis.ogg", "-q:a 6"}, {"opus.opus", "-b:a 96k"},
                                   {"aac.m4a", "-b:a 128k"}, {"opus.webm", "-b:a 96k"}};
static const recording videos[] = {
    {"h264.mp4", "-c:v libx264 -qp 5 -g 8 -x264-params b-adapt=0"},
    {"hevc.mov", "-c:v libx265 -x265-params qp=5:keyint=8:log-level=none"},
    {"vp9.webm", "-c:v libvpx-vp9 -lossless 1 -g 8 -pix_fmt yuv420p10le"},
    {"av1.mkv", "-c:v libaom-av1 -crf 2 -g 8 -cpu-used 8"},
    {"mpeg4.avi", "-c:v mpeg4 -q:v 1 -g 8 -bf 2"}};

typedef struct medium {
    const char *op, *field;
    const recording *files;
    size_t file_count;
    const fl_arg *crop; /* two arguments */
} medium;

static medium audio = {
    "decode_audio", "audio", sounds, FL_COUNT(sounds),
    (const fl_arg[]){FL_NUMBERS("seconds", 0.25), FL_NUMBERS("sample_rate", 16000)}};
static medium video = {
    "decode_video", "video", videos, FL_COUNT(videos),
    (const fl_arg[]){FL_NUMBERS("frames", CLIP_FRAMES), FL_NUMBERS("stride", STRIDE)}};

static int write_files(void **state) {
    fl_error err;
    assert_ok(fl_plugin_load(MEDIA_PLUGIN, &err), &err);
    assert_int_equal(sandbox_enter(state), 0);
    char *command;
    size_t length;
    FILE *text = open_memstream(&command, &length);
    fprintf(text,
            "mkdir -p '%1$s' && cd '%1$s' && mkdir audio video && ffmpeg -nostdin -v error %2$s",
            sandbox_path("files"), inputs);
    for (size_t i = 0; i < FL_COUNT(sounds); i++)
        fprintf(text, " -map 0 %s audio/%s", sounds[i].options, sounds[i].name);
    for (size_t i = 0; i < FL_COUNT(videos); i++)
        fprintf(text, " -map 1 %s video/%s", videos[i].options, videos[i].name);
    fclose(text);
    int status = system(command);
    free(command);
    return status;
}

/* Decodes a file or a folder, with the first `count` arguments of the crop. */
static fl_dataset *open_decoded(const medium *kind, const char *path, size_t count) {
    const fl_argument paths = {"paths", FL_ARGUMENT_TEXTS, 1, &path};
    fl_dataset *files, *out;
    fl_error err;
    assert_ok(fl_dataset_open(&(fl_arguments){"files", &paths, 1}, NULL, NULL, &files, &err), &err);
    assert_ok(fl_dataset_map(files, kind->op, kind->crop, count, &out, &err), &err);
    fl_dataset_release(files);
    return out;
}

static fl_status decode(const medium *kind, const char *path, size_t count, fl_sample **out,
                        fl_error *err) {
    fl_dataset *data = open_decoded(kind, path, count);
    fl_status status = fl_dataset_get(data, 0, out, err);
    fl_dataset_release(data);
    return status;
}

static void test_each_format_gives_the_tone(void **state) {
    (void)state;
    for (size_t i = 0; i < FL_COUNT(sounds); i++) {
        fl_sample *sample;
        fl_error err;
        assert_ok(decode(&audio, sandbox_path("files/audio/%s", sounds[i].name), 0, &sample, &err),
                  &err);
        assert_int_equal(*(const int64_t *)fl_sample_get(sample, "sample_rate")->data, RATE);
        const fl_value *tone = fl_sample_get(sample, "audio");
        assert_in_range(tone->shape[0], RATE, RATE + 1024); /* a last frame may be padded */
        /* To be one sample off would give an error of 0.02. */
        double squares = 0;
        for (int t = RATE / 4; t < RATE / 2; t++)
            squares += pow(((const float *)tone->data)[t] - sin(2 * M_PI * 440 * t / RATE) / 2, 2);
        if (!(sqrt(squares * 4 / RATE) < 0.015))
            fail_msg("%s is off by %g", sounds[i].name, sqrt(squares * 4 / RATE));
        fl_sample_release(sample);
    }
}

static void test_each_codec_gives_the_frames_that_it_names(void **state) {
    (void)state;
    for (size_t i = 0; i < FL_COUNT(videos); i++) {
        fl_sample *sample;
        fl_error err;
        assert_ok(decode(&video, sandbox_path("files/video/%s", videos[i].name), 2, &sample, &err),
                  &err);
        const fl_value *clip = fl_sample_get(sample, "video");
        const int64_t *indices = fl_sample_get(sample, "frame_indices")->data;
        assert_memory_equal(clip->shape, ((int64_t[]){CLIP_FRAMES, 48, 64, 3}),
                            4 * sizeof(int64_t));
        for (size_t at = 0; at < clip->size_bytes; at++) {
            size_t frame = at / (clip->size_bytes / CLIP_FRAMES);
            assert_int_equal(indices[frame], indices[0] + STRIDE * (int64_t)frame);
            double grey = 8.0 * (double)indices[frame] * 255 / 219;
            if (fabs(((const uint8_t *)clip->data)[at] - grey) > 4)
                fail_msg("%s: frame %zu is another than it says", videos[i].name, frame);
        }
        fl_sample_release(sample);
    }
}

static uint64_t hash_of_epochs(const medium *kind, int32_t threads) {
    fl_dataset *data = open_decoded(kind, sandbox_path("files/%s", kind->field), 2), *batches;
    fl_loader_options options = FL_LOADER_OPTIONS_INIT;
    options.threads = threads;
    fl_loader *loader;
    fl_error err;
    assert_ok(fl_dataset_batch(data, (int64_t)kind->file_count, false, &batches, &err), &err);
    assert_ok(fl_loader_create(batches, &options, &loader, &err), &err);
    uint64_t hash = 0;
    for (int epoch = 0; epoch < 6; epoch++) {
        fl_batch *batch;
        assert_ok(fl_loader_next(loader, &batch, &err), &err);
        const fl_value *stacked = fl_batch_array(batch, kind->field);
        assert_int_equal(stacked->shape[0], kind->file_count);
        hash = fl_hash_bytes(hash, stacked->data, stacked->size_bytes);
        fl_batch_release(batch);
        assert_int_equal(fl_loader_next(loader, &batch, &err), FL_END);
    }
    fl_loader_destroy(loader);
    fl_dataset_release(batches);
    fl_dataset_release(data);
    return hash;
}

static void test_crops_are_the_same_on_any_threads(void **state) {
    uint64_t expected = hash_of_epochs(*state, 4);
    assert_int_equal(hash_of_epochs(*state, 0), expected);
    assert_int_equal(hash_of_epochs(*state, 3), expected);
}

static bool is_refused(const medium *kind, const char *path, size_t count) {
    fl_sample *sample = NULL;
    fl_error err;
    fl_status status = decode(kind, path, count, &sample, &err);
    fl_sample_release(sample);
    if (status != FL_OK &&
        (status < FL_ERR_CORRUPT || status > FL_ERR_LIMIT || !strstr(err.message, "harmed")))
        fail_msg("status %d: %s", status, err.message);
    return status != FL_OK;
}

/* The sanitizers see to the rest. */
static void test_a_harmed_file_gives_a_sample_or_is_named(void **state) {
    const medium *kind = *state;
    static uint8_t content[1 << 18];
    for (size_t i = 0; i < kind->file_count; i++) {
        FILE *file = fopen(sandbox_path("files/%s/%s", kind->field, kind->files[i].name), "rb");
        assert_non_null(file);
        size_t size_bytes = fread(content, 1, sizeof content, file);
        fclose(file);
        for (size_t step = 0; step < 8; step++) {
            char name[64];
            size_t at = size_bytes * step * step / 64;
            snprintf(name, sizeof name, "harmed-%zu-cut-%s", step, kind->files[i].name);
            assert_true(is_refused(kind, data_write(name, content, at + 8), step % 2 * 2) || step);

            snprintf(name, sizeof name, "harmed-%zu-%s", step, kind->files[i].name);
            const char *path = data_write(name, content, size_bytes);
            sandbox_overwrite(path, at, "\xff\xff\xff\x7f\0\0\1\xff", 8);
            is_refused(kind, path, step % 2 * 2);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(test_crops_are_the_same_on_any_threads, &audio),
        cmocka_unit_test_prestate(test_crops_are_the_same_on_any_threads, &video),
        cmocka_unit_test(test_each_format_gives_the_tone),
        cmocka_unit_test(test_each_codec_gives_the_frames_that_it_names),
        cmocka_unit_test_prestate(test_a_harmed_file_gives_a_sample_or_is_named, &audio),
        cmocka_unit_test_prestate(test_a_harmed_file_gives_a_sample_or_is_named, &video),
    };
    return cmocka_run_group_tests(tests, write_files, sandbox_leave);
}
