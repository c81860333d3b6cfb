/* The input is a byte of options and a file, for decode_audio or decode_video. It gives a sample or
 * an error that on_error applies to, and the same again once its index is in the cache. */
#include "base/hash.h"
#include "base/memory.h"

#include <feedline/feedline.h>
#include <stdio.h>
#include <stdlib.h>

static void require(bool holds, const char *complaint) {
    if (!holds) {
        fprintf(stderr, "%s\n", complaint);
        abort();
    }
}

/* libFuzzer must know the plug-in's counters before it starts. */
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    fl_error err;
    require(fl_plugin_load(MEDIA_PLUGIN, &err) == FL_OK, err.message);
    return 0;
}

/* Takes over `files`. */
static fl_dataset *decoded(fl_dataset *files, uint8_t options) {
    const fl_arg audio[] = {FL_NUMBERS("max_samples", 1 << 18),
                            FL_NUMBERS("mono", options >> 3 & 1), FL_NUMBERS("seconds", 0.05),
                            FL_NUMBERS("sample_rate", 22050)};
    const fl_arg video[] = {FL_NUMBERS("max_pixels", 1 << 14), FL_NUMBERS("max_frames", 256),
                            FL_NUMBERS("frames", 3), FL_NUMBERS("stride", 1 + (options >> 3 & 1)),
                            FL_NUMBERS("clips", 2)};
    size_t optional_count = (options >> 1 & 3) % 3;
    fl_dataset *out;
    fl_error err;
    fl_status status =
        options & 1 ? fl_dataset_map(files, "decode_video", video, 3 + optional_count, &out, &err)
                    : fl_dataset_map(files, "decode_audio", audio, 2 + optional_count, &out, &err);
    require(status == FL_OK, err.message);
    fl_dataset_release(files);
    return out;
}

/* A hash of the result, or 0 for a bad sample. */
static uint64_t outcome(const fl_dataset *data, const char *field) {
    fl_sample *sample;
    fl_error err;
    fl_status status = fl_dataset_get(data, 0, &sample, &err);
    if (status != FL_OK) {
        require(status == FL_ERR_CORRUPT || status == FL_ERR_UNSUPPORTED || status == FL_ERR_LIMIT,
                err.message);
        return 0;
    }
    const fl_value *value = fl_sample_get(sample, field);
    uint64_t hash = fl_hash_bytes(1, value->data, value->size_bytes);
    fl_sample_release(sample);
    return hash;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    if (!size_bytes)
        return 0;
    fl_bytes content = {data + 1, size_bytes - 1};
    const fl_column column = {
        .name = "data",
        .values = {FL_KIND_BYTES, .shape = {1}, .data = content.data, .size_bytes = content.size},
        .offsets = (const uint64_t[]){0, content.size}};
    fl_dataset *files;
    fl_error err;
    require(fl_dataset_arrays(&column, 1, NULL, NULL, &files, &err) == FL_OK, err.message);
    fl_dataset *recordings = decoded(files, data[0]);
    const char *field = data[0] & 1 ? "video" : "audio";
    uint64_t first = outcome(recordings, field);
    require(outcome(recordings, field) == first, "a second visit gives another result");
    fl_dataset_release(recordings);
    return 0;
}
