/* The input is one of timm's strings. What is accepted can be run. */
#include "base/arena.h"
#include "ops/augment/timm_config.h"

#include <stdlib.h>

static bool can_run(const fl_timm_config *config) {
    if (!(config->deviation >= 0 && config->magnitude >= 0 && config->most_magnitude >= 1))
        return false;
    if (config->kind == FL_TIMM_AUTO)
        return config->sub_policies;
    return config->choice_count && config->width <= FL_TIMM_MAX_CHAINS &&
           (config->kind != FL_TIMM_AUGMIX || (config->width >= 1 && config->alpha > 0)) &&
           (!config->is_weighted || config->depth <= (double)config->choice_count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size_bytes) {
    fl_arena arena = {0};
    fl_timm_config config;
    fl_error err;
    const char *text = fl_arena_copy(&arena, data, size_bytes);
    if (fl_timm_config_parse(text, (fl_timm_transforms){0}, &config, &err) == FL_OK &&
        !can_run(&config))
        abort();
    fl_arena_free(&arena);
    return 0;
}
