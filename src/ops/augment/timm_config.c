#include "ops/augment/timm_config.h"

#include "base/text.h"
#include "sources/numbers.h"

#include <math.h>
#include <string.h>

#define refuse(...) fl_fail(err, FL_ERR_ARGUMENT, __VA_ARGS__)

static bool is_word(fl_slice text, const char *word) {
    return strlen(word) == text.size && memcmp(text.data, word, text.size) == 0;
}

/* ---- Changes ---- */

/* A set of changes gives each a weight, which is 0 if it lacks that one. */
enum {
    PLAIN_SET,
    INCREASING_SET,
    AUGMIX_SET,
    SET_3A,
    SET_3AW,
    WEIGHTS_SET,
    SETS
};

/* Saved states depend on this order. */
static const struct {
    const char *name;
    fl_change change;
    fl_timm_rule rule;
    double weights[SETS];
} known[] = {
    {"AutoContrast", FL_CHANGE_AUTOCONTRAST, FL_TIMM_PLAIN, {1, 1, 1, 0, 1, 0.25}},
    {"Equalize", FL_CHANGE_EQUALIZE, FL_TIMM_PLAIN, {1, 1, 1, 0, 1, 0.05}},
    {"Invert", FL_CHANGE_INVERT, FL_TIMM_PLAIN, {1, 1, 0, 0, 1, 0.05}},
    {"Rotate", FL_CHANGE_ROTATE, FL_TIMM_PLAIN, {1, 1, 1, 0, 3, 3}},
    {"ShearX", FL_CHANGE_SHEAR_X, FL_TIMM_PLAIN, {1, 1, 1, 0, 2, 2}},
    {"ShearY", FL_CHANGE_SHEAR_Y, FL_TIMM_PLAIN, {1, 1, 1, 0, 2, 2}},
    {"TranslateXRel", FL_CHANGE_TRANSLATE_X, FL_TIMM_PLAIN, {1, 1, 1, 0, 0, 1}},
    {"TranslateYRel", FL_CHANGE_TRANSLATE_Y, FL_TIMM_PLAIN, {1, 1, 1, 0, 0, 1}},
    {"TranslateX", FL_CHANGE_TRANSLATE_X, FL_TIMM_ABSOLUTE, {0}},
    {"TranslateY", FL_CHANGE_TRANSLATE_Y, FL_TIMM_ABSOLUTE, {0}},
    {"Posterize", FL_CHANGE_POSTERIZE, FL_TIMM_PLAIN, {1}},
    {"PosterizeIncreasing", FL_CHANGE_POSTERIZE, FL_TIMM_INCREASING, {0, 1, 1, 0, 1, 0.05}},
    {"PosterizeOriginal", FL_CHANGE_POSTERIZE, FL_TIMM_ORIGINAL, {0}},
    {"Solarize", FL_CHANGE_SOLARIZE, FL_TIMM_PLAIN, {1}},
    {"SolarizeIncreasing", FL_CHANGE_SOLARIZE, FL_TIMM_INCREASING, {0, 1, 1, 1, 6, 0.05}},
    {"SolarizeAdd", FL_CHANGE_SOLARIZE_ADD, FL_TIMM_PLAIN, {1, 1, 0, 0, 0, 0.05}},
    {"Color", FL_CHANGE_COLOR, FL_TIMM_PLAIN, {1}},
    {"ColorIncreasing", FL_CHANGE_COLOR, FL_TIMM_INCREASING, {0, 1, 1, 0, 1, 0.25}},
    {"Contrast", FL_CHANGE_CONTRAST, FL_TIMM_PLAIN, {1}},
    {"ContrastIncreasing", FL_CHANGE_CONTRAST, FL_TIMM_INCREASING, {0, 1, 1, 0, 1, 0.05}},
    {"Brightness", FL_CHANGE_BRIGHTNESS, FL_TIMM_PLAIN, {1}},
    {"BrightnessIncreasing", FL_CHANGE_BRIGHTNESS, FL_TIMM_INCREASING, {0, 1, 1, 0, 1, 0.05}},
    {"Sharpness", FL_CHANGE_SHARPNESS, FL_TIMM_PLAIN, {1}},
    {"SharpnessIncreasing", FL_CHANGE_SHARPNESS, FL_TIMM_INCREASING, {0, 1, 1, 0, 1, 0.25}},
    {"Desaturate", FL_CHANGE_DESATURATE, FL_TIMM_PLAIN, {0, 0, 0, 1, 6, 0}},
    {"GaussianBlur", FL_CHANGE_BLUR, FL_TIMM_PLAIN, {0, 0, 0, 1, 6, 0}},
    {"GaussianBlurRand", FL_CHANGE_RANDOM_BLUR, FL_TIMM_PLAIN, {0}},
};

static void add_choice(fl_timm_config *config, size_t which, double weight) {
    if (weight > 0)
        config->choices[config->choice_count++] =
            (fl_timm_choice){known[which].change, known[which].rule, weight};
}

static fl_status refuse_name(const char *name, fl_error *err) {
    char list[512];
    fl_text text = fl_text_over(list, sizeof list);
    for (size_t i = 0; i < FL_COUNT(known); i++)
        fl_text_add(&text, "%s%s", i ? ", " : "", known[i].name);
    return refuse("transforms has '%s', which is none of %s", name, list);
}

static fl_status choose_own(fl_timm_config *config, fl_timm_transforms own, fl_error *err) {
    if (config->kind == FL_TIMM_AUTO)
        return refuse("AutoAugment has its own changes; leave transforms out");
    if (own.count > FL_TIMM_MAX_CHOICES)
        return refuse("transforms takes at most %d names", FL_TIMM_MAX_CHOICES);
    for (size_t i = 0; i < own.count; i++) {
        size_t which = 0;
        while (which < FL_COUNT(known) && strcmp(known[which].name, own.names[i]) != 0)
            which++;
        if (which == FL_COUNT(known))
            return refuse_name(own.names[i], err);
        add_choice(config, which, own.weights ? own.weights[i] : 1);
    }
    config->is_weighted = own.weights;
    return config->choice_count ? FL_OK : refuse("transforms has no change to choose");
}

/* ---- Sections ---- */

typedef struct parser {
    fl_timm_config config;
    double is_increasing;
    int set; /* or -1 */
    uint32_t seen;
} parser;

#define KEY(name, kinds, member, ...)                                                              \
    { name, kinds, offsetof(parser, member), __VA_ARGS__ }
#define RAND (1 << FL_TIMM_RAND)
#define AUGMIX (1 << FL_TIMM_AUGMIX)

static const struct key {
    const char *name;
    int kinds;
    size_t offset;
    double low, high;
    bool is_whole;
} keys[] = {
    KEY("m", RAND | AUGMIX, config.magnitude, 0, 1000, true),
    KEY("n", RAND, config.depth, 0, 100, true),
    KEY("p", RAND, config.chance, 0, 1, false),
    KEY("mstd", RAND | AUGMIX | 1 << FL_TIMM_AUTO, config.deviation, 0, 1e9, false),
    KEY("mmax", RAND, config.most_magnitude, 1, 1000, true),
    KEY("inc", RAND, is_increasing, 0, 1, true),
    KEY("w", AUGMIX, config.width, 1, FL_TIMM_MAX_CHAINS, true),
    KEY("d", AUGMIX, config.depth, 0, 100, true),
    KEY("a", AUGMIX, config.alpha, 1e-6, 1e9, false),
    KEY("b", AUGMIX, config.is_blended, 0, 1, true),
};

static fl_status read_kind(fl_slice name, fl_timm_config *config, fl_error *err) {
    static const struct {
        const char *name;
        const fl_sub_policies *sub_policies;
        fl_timm_rule posterize_rule;
    } policies[] = {{"original", &fl_imagenet_policies, FL_TIMM_ORIGINAL},
                    {"originalr", &fl_imagenet_policies, FL_TIMM_INCREASING},
                    {"v0", &fl_v0_policies, FL_TIMM_PLAIN},
                    {"v0r", &fl_v0_policies, FL_TIMM_INCREASING},
                    {"3a", &fl_three_augment_policies, FL_TIMM_PLAIN}};
    if (is_word(name, "rand")) {
        *config = (fl_timm_config){FL_TIMM_RAND, 10, 10, .chance = 0.5, .depth = 2};
        return FL_OK;
    }
    if (is_word(name, "augmix")) {
        *config = (fl_timm_config){FL_TIMM_AUGMIX, 3, 10, INFINITY, 1, .width = 3, .alpha = 1};
        return FL_OK;
    }
    for (size_t i = 0; i < FL_COUNT(policies); i++) {
        *config = (fl_timm_config){FL_TIMM_AUTO, .most_magnitude = 10,
                                   .sub_policies = policies[i].sub_policies,
                                   .posterize_rule = policies[i].posterize_rule};
        if (is_word(name, policies[i].name))
            return FL_OK;
    }
    return refuse("it must start with 'rand', 'augmix', 'original', 'originalr', 'v0', 'v0r' or "
                  "'3a', and have '-' between its parts, as in 'rand-m9-mstd0.5-inc1'");
}

static fl_status read_set(parser *state, fl_slice section, fl_error *err) {
    if (state->set >= 0)
        return refuse("it has 't' twice");
    state->set = is_word(section, "t3a")        ? SET_3A
                 : is_word(section, "t3aw")     ? SET_3AW
                 : is_word(section, "tweights") ? WEIGHTS_SET
                                                : -1;
    return state->set >= 0 ? FL_OK
                           : refuse("'%.*s' is none of 't3a', 't3aw' and 'tweights'",
                                    (int)section.size, section.data);
}

static fl_status refuse_key(const parser *state, fl_slice section, fl_error *err) {
    static const char *const lists[] = {
        [FL_TIMM_RAND] = ("RandAugment has m, n, p, mstd, mmax and inc, each with a number, and "
                          "t3a, t3aw and tweights"),
        [FL_TIMM_AUGMIX] = "AugMix has m, w, d, a, b and mstd, each with a number",
        [FL_TIMM_AUTO] = "AutoAugment has only mstd, with a number"};
    bool is_rand = state->config.kind == FL_TIMM_RAND;
    return refuse("'%.*s' is unknown; %s", (int)section.size, section.data,
                  is_rand && is_word(section, "mstdinf")
                      ? "for a uniform magnitude, give mstd a number above 100"
                      : lists[state->config.kind]);
}

static fl_status read_section(parser *state, fl_slice section, fl_error *err) {
    if (state->config.kind == FL_TIMM_RAND && section.data[0] == 't')
        return read_set(state, section, err);
    fl_slice name = {section.data, strspn(section.data, "abcdefghijklmnopqrstuvwxyz")};
    const struct key *key = keys;
    while (!is_word(name, key->name) || !(key->kinds & 1 << state->config.kind))
        if (++key == keys + FL_COUNT(keys))
            return refuse_key(state, section, err);
    if (state->seen & 1U << (key - keys))
        return refuse("it has '%s' twice", key->name);
    state->seen |= 1U << (key - keys);
    fl_slice value = {section.data + name.size, section.size - name.size};
    fl_number number;
    if (!fl_parse_number(value, '.', &number) || (key->is_whole && !number.is_whole) ||
        !(number.real >= key->low && number.real <= key->high))
        return refuse("%s takes a %snumber from %g to %g, not '%.*s'", key->name,
                      key->is_whole ? "whole " : "", key->low, key->high, (int)value.size,
                      value.data);
    *(double *)((char *)state + key->offset) = number.real;
    return FL_OK;
}

static fl_status read_text(parser *state, const char *text, fl_error *err) {
    fl_slice section = {text, strcspn(text, "-")};
    FL_TRY(read_kind(section, &state->config, err));
    while (section.data[section.size]) {
        section.data += section.size + 1;
        section.size = strcspn(section.data, "-");
        if (section.size)
            FL_TRY(read_section(state, section, err));
    }
    return FL_OK;
}

fl_status fl_timm_config_parse(const char *text, fl_timm_transforms own, fl_timm_config *out,
                               fl_error *err) {
    parser state = {.set = -1};
    fl_status status = read_text(&state, text, err);
    if (status != FL_OK) {
        fl_error_prefix(err, "the config '%.200s': ", text);
        return status;
    }
    *out = state.config;
    if (out->kind == FL_TIMM_RAND && out->deviation > 100)
        out->deviation = INFINITY;
    if (own.names) {
        FL_TRY(choose_own(out, own, err));
    } else {
        int set = state.set >= 0                ? state.set
                  : out->kind == FL_TIMM_AUGMIX ? AUGMIX_SET
                  : state.is_increasing != 0    ? INCREASING_SET
                                                : PLAIN_SET;
        for (size_t i = 0; i < FL_COUNT(known); i++)
            add_choice(out, i, known[i].weights[set]);
        out->is_weighted = set >= SET_3AW;
    }
    if (out->is_weighted && out->kind == FL_TIMM_AUGMIX)
        return refuse("AugMix takes a list of transforms, with no weights");
    if (out->is_weighted && out->depth > (double)out->choice_count)
        return refuse("weighted changes are never chosen twice, so n can be %zu at most, not %g",
                      out->choice_count, out->depth);
    return FL_OK;
}
