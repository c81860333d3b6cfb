#include "audio/base/resample.h"

#include "audio/base/file.h"

#include <pthread.h>
#include <soxr.h>
#include <stdlib.h>

/* How far the filter reaches to each side, in samples of the lower rate, with room to spare. */
#define REACH 160
/* soxr copies all that it is given, so it gets a little at a time. */
#define STEP_FRAMES 8192

/* The input frames from one time at which a sample of each rate falls to the next. */
static int64_t period_of(audio_rates rates) {
    int64_t a = rates.from, b = rates.to;
    for (int64_t rest; (rest = a % b); b = rest)
        a = b;
    return rates.from / b;
}

/* Rounded to the nearest, with no overflow. */
static int64_t scaled(int64_t frames, int64_t times, int64_t over) {
    return frames / over * times + (frames % over * times + over / 2) / over;
}

int64_t audio_resampled_frames(audio_rates rates, int64_t frames) {
    return scaled(frames, rates.to, rates.from);
}

audio_span audio_resampling_input(audio_rates rates, int64_t frames, audio_span wanted) {
    if (rates.from == rates.to)
        return wanted;
    int64_t reach = 1 + GREATER(REACH, scaled(REACH, rates.from, rates.to));
    int64_t first = GREATER(scaled(wanted.first, rates.from, rates.to) - reach, 0);
    int64_t end = scaled(wanted.first + wanted.count, rates.from, rates.to) + reach;
    first -= first % period_of(rates);
    return (audio_span){first, LESSER(end, frames) - first};
}

/* Drops the first `skip` samples of the result, and stores the next `count`. */
static soxr_error_t convert(soxr_t library, const float *in, size_t in_count, size_t skip,
                            float *out, size_t count) {
    while (count) {
        size_t used = 0, made = 0, room = skip ? LESSER(skip, count) : count;
        soxr_error_t error =
            soxr_process(library, in_count ? in : NULL, LESSER(in_count, STEP_FRAMES), &used, out,
                         LESSER(room, STEP_FRAMES), &made);
        if (error)
            return error;
        if (!in_count && !made) { /* soxr may round a length that ends in one half down */
            memset(out, 0, count * sizeof *out);
            break;
        }
        in += used;
        in_count -= used;
        if (skip) {
            skip -= made;
        } else {
            out += made;
            count -= made;
        }
    }
    return NULL;
}

/* A thread keeps it since soxr_create() reads the environment, which the program may be changing.
 */
typedef struct resampler {
    audio_rates rates;
    soxr_t library;
} resampler;

static void release(void *object) {
    soxr_delete(((resampler *)object)->library);
    free(object);
}

/* Where soxr has no vector code, all its resamplers share tables that it enlarges as it goes, in
 * some builds with no lock. This brings them to their full size first. */
static void fill_shared_tables(void) {
    soxr_runtime_spec_t runtime = soxr_runtime_spec(1);
    runtime.log2_min_dft_size = 15;
    soxr_delete(soxr_create(2, 1, 1, NULL, NULL, NULL, &runtime));
}

static soxr_error_t start_afresh(audio_kept *slot, audio_rates rates) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    resampler *self = slot->object;
    if (self && self->rates.from == rates.from && self->rates.to == rates.to)
        return soxr_clear(self->library);
    pthread_once(&once, fill_shared_tables);
    audio_keep(slot, self = calloc(1, sizeof *self), release);
    if (!self)
        return "out of memory";
    /* The default clock drifts, so a crop would part from the whole where the ratio is awkward. */
    soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, SOXR_HI_PREC_CLOCK);
    soxr_runtime_spec_t one_thread = soxr_runtime_spec(1);
    soxr_error_t error = NULL;
    self->rates = rates;
    self->library =
        soxr_create((double)rates.from, (double)rates.to, 1, &error, NULL, &quality, &one_thread);
    return error;
}

fl_status audio_resample(fl_plugin_call *call, audio_thread_objects *objects, audio_rates rates,
                         int32_t channels, audio_rows in, audio_rows out) {
    audio_kept *slot = &objects->slots[AUDIO_SLOT_SOXR];
    int64_t skip = out.span.first - audio_resampled_frames(rates, in.span.first);
    for (size_t channel = 0; channel < (size_t)channels; channel++) {
        soxr_error_t error = start_afresh(slot, rates);
        if (!error)
            error = convert(((resampler *)slot->object)->library, in.data + channel * in.stride,
                            (size_t)in.span.count, (size_t)skip, out.data + channel * out.stride,
                            (size_t)out.span.count);
        if (error) {
            audio_keep(slot, NULL, NULL);
            return fl->fail(call, FL_ERR_MEMORY, "cannot resample: %s", error);
        }
    }
    return FL_OK;
}
