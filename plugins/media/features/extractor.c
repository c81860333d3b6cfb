#include "features/extractor.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static fl_value type_of(const extractor *self, int64_t frames) {
    return self->has_time_first ? *FL_ARRAY_TYPE(FL_FLOAT32, frames, rows_of(self))
                                : *FL_ARRAY_TYPE(FL_FLOAT32, rows_of(self), frames);
}

static void remove_audio(const extractor *self, fl_plugin_call *call) {
    if (self->keep)
        return;
    fl->remove(call, self->field);
    fl->remove(call, name_with(self->field, "length").text);
}

static fl_status check_mono(const extractor *self, fl_plugin_call *call, const sequence *audio) {
    if (audio->type.ndim < 2 || audio->outer == 1 || audio->outer == FL_FREE_DIM)
        return FL_OK;
    return fl->fail(call, FL_ERR_ARGUMENT,
                    "'%s' has %" PRId64 " channels, and features are made of one; mix them with "
                    "decode_audio(mono=True)",
                    self->field, audio->outer);
}

fl_status describe_features(const extractor *self, fl_plugin_call *call, int64_t frames) {
    sequence audio;
    TRY(describe_sequence(call, self->field, -1, &audio));
    TRY(check_mono(self, call, &audio));
    TRY(describe_sample_rate(call, self->field, self->sample_rate));
    remove_audio(self, call);
    fl_value type = type_of(self, frames);
    bool is_ragged = frames == FL_FREE_DIM && audio.steps == FL_FREE_DIM && !audio.has_length;
    TRY(fl->declare(call, self->into, &type, is_ragged));
    return declare_length(call, self->into);
}

fl_status get_mono(const extractor *self, fl_plugin_call *call, sequence *out) {
    int64_t rate;
    TRY(get_sample_rate(call, self->field, self->sample_rate, &rate));
    TRY(get_sample_rate(call, self->field, rate_of(self), &rate));
    TRY(get_waveform(call, self->field, out));
    return check_mono(self, call, out);
}

static float sample_at(const sequence *audio, edge_rule edges, int64_t at) {
    int64_t last = audio->steps - 1;
    if (at < 0 || at > last) {
        if (edges == EDGE_ZEROS || !audio->length)
            return 0;
        if (edges == EDGE_REPEAT || !last)
            at = at < 0 ? 0 : last;
        int64_t extra = edges == EDGE_SYMMETRIC;
        while (at < 0 || at > last)
            at = at < 0 ? -at - extra : 2 * last + extra - at;
    }
    return at < audio->length ? audio->data[at] : 0;
}

/* The frame where it lies, or a copy in `spare` if it crosses an end or is dithered. */
static const float *find_frame(const extractor *self, fl_plugin_call *call, const sequence *audio,
                               int64_t index, float *spare) {
    int64_t start = self->first_start + index * self->hop, count = self->plan.frame_samples;
    bool is_inside = start >= 0 && start + count <= audio->length;
    if (self->dither == 0 && is_inside)
        return audio->data + start;
    if (self->dither == 0)
        memset(spare, 0, (size_t)count * sizeof *spare);
    else
        fl->draw_normals(call, spare, (size_t)count);
    for (int64_t i = 0; is_inside && i < count; i++)
        spare[i] = audio->data[start + i] + spare[i] * self->dither;
    for (int64_t i = 0; !is_inside && i < count; i++)
        spare[i] = sample_at(audio, self->edges, start + i) + spare[i] * self->dither;
    return spare;
}

/* The frames after these see only zeros, even in what is mirrored at the far end. */
static int64_t count_frames_with_sound(const extractor *self, const sequence *audio,
                                       int64_t frames) {
    if (audio->steps - audio->length <= self->plan.frame_samples)
        return frames;
    int64_t count = (audio->length - self->first_start + self->hop - 1) / self->hop;
    return count < frames ? count : frames;
}

static void store_block(const extractor *self, block_row *block, int64_t first, int64_t count,
                        features *out) {
    int64_t rows = rows_of(self), shift = self->has_energy_first;
    for (int64_t frame = 0; self->has_time_first && frame < count; frame++) {
        float *to = out->data + (first + frame) * rows;
        to[0] = block[rows - 1][frame];
        for (int64_t row = shift; row < rows; row++)
            to[row] = block[row - shift][frame];
    }
    for (int64_t row = 0; !self->has_time_first && row < rows; row++) {
        float *to = out->data + row * out->frames + first;
        if (count == BLOCK_FRAMES)
            memcpy(to, block[row], sizeof *block);
        else
            memcpy(to, block[row], (size_t)count * sizeof *to);
    }
}

static void raise_peaks(block_row *block, int64_t rows, float *restrict peaks) {
    for (int64_t row = 0; row < rows; row++)
#pragma GCC unroll 1 /* or GCC leaves it scalar */
        for (int lane = 0; lane < BLOCK_FRAMES; lane++)
            peaks[lane] = block[row][lane] > peaks[lane] ? block[row][lane] : peaks[lane];
}

static fl_status run_blocks(const extractor *self, fl_plugin_call *call, const sequence *audio,
                            features *out) {
    const mel_plan *plan = &self->plan;
    char *work = fl->scratch(call, mel_work_bytes(plan) + 64);
    block_row *block = fl->scratch(call, (size_t)rows_of(self) * sizeof *block);
    float *spares = fl->scratch(call, (size_t)plan->frame_samples * sizeof(block_row));
    if (!work || !block || !spares)
        return FL_ERR_MEMORY;
    work += -(uintptr_t)work % 64;
    block_row peaks;
    for (int lane = 0; lane < BLOCK_FRAMES; lane++)
        peaks[lane] = out->peak;
    for (int64_t first = 0; first < out->computed; first += BLOCK_FRAMES) {
        int64_t count = out->computed - first < BLOCK_FRAMES ? out->computed - first : BLOCK_FRAMES;
        const float *frames[BLOCK_FRAMES];
        frames[0] = find_frame(self, call, audio, first, spares);
        for (int64_t i = 1; i < BLOCK_FRAMES; i++)
            frames[i] = i < count ? find_frame(self, call, audio, first + i,
                                               spares + i * plan->frame_samples)
                                  : frames[0];
        if (!self->kernel(plan, frames, work, block))
            return fl->fail(call, FL_ERR_CORRUPT,
                            "'%s' has a NaN, an infinity or a huge value near sample %" PRId64,
                            self->field, first * self->hop);
        store_block(self, block, first, count, out);
        raise_peaks(block, plan->band_count, peaks);
    }
    for (int lane = 0; lane < BLOCK_FRAMES; lane++)
        out->peak = fmaxf(out->peak, peaks[lane]);
    return FL_OK;
}

fl_status extract(const extractor *self, fl_plugin_call *call, const sequence *audio,
                  features *out) {
    const mel_plan *plan = &self->plan;
    remove_audio(self, call);
    fl_value type = type_of(self, out->frames);
    if (!(out->data = fl->allocate(call, self->into, &type)))
        return FL_ERR_MEMORY;
    out->computed = count_frames_with_sound(self, audio, out->frames);
    out->silence =
        plan->log_scale != 0 ? (float)(log(fmax(plan->offset, plan->floor)) * plan->log_scale) : 0;
    out->peak = out->silence;
    TRY(run_blocks(self, call, audio, out));
    return set_length(call, self->into, out->length);
}

void finish_bands(const extractor *self, const features *made, float floor, float shift) {
    float silence = fmaxf(made->silence, floor) + shift;
    int64_t computed = made->computed, frames = made->frames;
    for (int32_t band = 0; band < self->plan.band_count; band++) {
        float *row = made->data + band * frames;
        for (int64_t i = 0; i < computed; i++)
            row[i] = (row[i] > floor ? row[i] : floor) + shift;
        for (int64_t i = computed; i < frames; i++)
            row[i] = silence;
    }
}
