/* A plug-in with a source and an operation. signals.py has their Python signatures.
 *
 *     cc -shared -fPIC -O2 -I INCLUDE_FOLDER signals.c -o libsignals.so */
#include <feedline/plugin.h>

static const fl_plugin_api *fl;

/* ---- pcm: a file of 16-bit samples, as clips of one length ---- */

typedef struct pcm {
    const char *path;
    int64_t length;
    fl_plugin_extent file;
} pcm;

static fl_status open_pcm(void *state, fl_plugin_call *call) {
    pcm *self = state;
    fl_status status = fl->stat(call, self->path, &self->file);
    if (status != FL_OK)
        return status;
    if (self->file.size_bytes % 2)
        return fl->fail(call, FL_ERR_CORRUPT, "the file ends within a sample; is it cut short?");
    fl->set_rows(call, (int64_t)self->file.size_bytes / 2 / self->length);
    return FL_OK;
}

static fl_status describe_pcm(const void *state, fl_plugin_call *call) {
    const pcm *self = state;
    return fl->declare(call, "signal", FL_ARRAY_TYPE(FL_FLOAT32, self->length), false);
}

/* It only says what to read. Feedline reads it, ahead of time, from a disk or a bucket. */
static fl_status plan_pcm(const void *state, fl_plugin_call *call) {
    const pcm *self = state;
    fl_plugin_extent clip = self->file;
    clip.size_bytes = 2 * (uint64_t)self->length;
    clip.offset = clip.size_bytes * (uint64_t)fl->row(call);
    return fl->read(call, "signal", &clip);
}

static fl_status run_pcm(const void *state, fl_plugin_call *call) {
    const pcm *self = state;
    fl_value stored;
    fl_status status = fl->get(call, "signal", FL_BYTES_TYPE, &stored);
    if (status != FL_OK)
        return status;
    float *signal = fl->allocate(call, "signal", FL_ARRAY_TYPE(FL_FLOAT32, self->length));
    const uint8_t *bytes = stored.data;
    for (int64_t i = 0; signal && i < self->length; i++)
        signal[i] = (float)(int16_t)(bytes[2 * i] | bytes[2 * i + 1] << 8) / 32768;
    return FL_OK; /* an allocation that has failed fails the call by itself */
}

static const fl_plugin_type pcm_type = {
    .size = sizeof(fl_plugin_type),
    .name = "pcm",
    .traits = FL_TRAIT_SOURCE | FL_TRAIT_CACHEABLE,
    .parameters = (const fl_parameter[]){FL_PARAMETER(pcm, path, PATH, .is_required = true),
                                         FL_PARAMETER(pcm, length, INTEGER, .low = 1, .high = 1e9),
                                         {0}},
    .state_bytes = sizeof(pcm),
    .defaults = &(pcm){.length = 16000, .file = FL_PLUGIN_EXTENT_INIT},
    .open = open_pcm,
    .describe = describe_pcm,
    .plan = plan_pcm,
    .run = run_pcm,
};

/* ---- random_gain: multiplies a signal by a factor from 1 - amount to 1 + amount ---- */

typedef struct gain {
    const char *field;
    double amount;
} gain;

static fl_status get_signal(const gain *self, fl_plugin_call *call, fl_value *out) {
    return fl->get(call, self->field, FL_ARRAY_TYPE(FL_FLOAT32, FL_FREE_DIM), out);
}

static fl_status describe_gain(const void *state, fl_plugin_call *call) {
    return get_signal(state, call, &(fl_value){0}); /* the field keeps its type */
}

static fl_status run_gain(const void *state, fl_plugin_call *call) {
    const gain *self = state;
    fl_value before;
    fl_status status = get_signal(self, call, &before);
    if (status != FL_OK)
        return status;
    float factor = (float)(1 + self->amount * (2 * fl->draw_uniform(call) - 1));
    float *after = fl->allocate(call, self->field, &before);
    for (int64_t i = 0; after && i < before.shape[0]; i++)
        after[i] = factor * ((const float *)before.data)[i];
    return FL_OK;
}

static const fl_plugin_type gain_type = {
    .size = sizeof(fl_plugin_type),
    .name = "random_gain",
    .traits = FL_TRAIT_RANDOM,
    .parameters = (const fl_parameter[]){FL_PARAMETER(gain, field, FIELD),
                                         FL_PARAMETER(gain, amount, NUMBER, .high = 1),
                                         {0}},
    .state_bytes = sizeof(gain),
    .defaults = &(gain){"signal", 0.5},
    .describe = describe_gain,
    .run = run_gain,
};

FL_PLUGIN(fl, &pcm_type, &gain_type)
