/* A plug-in that uses all of feedline/plugin.h, for test_plugins.py. */
#include <feedline/plugin.h>

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#ifndef BUILD
#define BUILD 0
#endif

#define TRY(call)                                                                                  \
    do {                                                                                           \
        fl_status tried = (call);                                                                  \
        if (tried != FL_OK)                                                                        \
            return tried;                                                                          \
    } while (0)
#define INT64 FL_SCALAR_TYPE(FL_INT64)
#define PARAMETERS(...) .parameters = ((const fl_parameter[]){__VA_ARGS__, {0}})

static const fl_plugin_api *fl;

/* The tests read these through ctypes. */
_Atomic int64_t decoded_chunks, live_chunks, live_states, thread_states, runs;

static fl_status set_number(fl_plugin_call *call, const char *name, int64_t number) {
    return fl->set(call, name, INT64, &number);
}

/* ---- linked: int64s in chunks of 8. A row's number is the index of a second, read next. ---- */

typedef struct linked {
    const char *path;
    bool draws;
    int64_t rows;
    fl_plugin_extent file;
} linked;

static fl_status read_numbers(const linked *self, fl_plugin_call *call, const char *name,
                              int64_t first, int64_t count) {
    fl_plugin_extent part = self->file;
    part.offset = 8 * (uint64_t)first;
    part.size_bytes = 8 * (uint64_t)count;
    return fl->read(call, name, &part);
}

static fl_status open_linked(void *state, fl_plugin_call *call) {
    linked *self = state;
    live_states++;
    TRY(fl->stat(call, self->path, &self->file));
    fl_plugin_extent head = self->file;
    head.size_bytes = 8;
    fl_value first;
    TRY(fl->read_now(call, &head, &first));
    fl->identify(call, first.data, first.size_bytes);
    fl->set_rows(call, self->rows = (int64_t)self->file.size_bytes / 8);
    if (!self->draws)
        fl->set_not_random(call);
    return FL_OK;
}

static void close_linked(void *state) {
    (void)state;
    live_states--;
}

static fl_status describe_linked(const void *state, fl_plugin_call *call) {
    TRY(fl->declare(call, "own", INT64, false));
    TRY(fl->declare(call, "next", INT64, false));
    if (!((const linked *)state)->draws)
        return FL_OK;
    TRY(fl->declare(call, "drawn", INT64, false));
    return fl->declare(call, "draw", INT64, false);
}

static fl_status plan_linked(const void *state, fl_plugin_call *call) {
    const linked *self = state;
    if (self->draws)
        TRY(read_numbers(self, call, "drawn", (int64_t)fl->draw_below(call, (uint64_t)self->rows),
                         1));
    return fl->request_chunk(call, (uint64_t)fl->row(call) / 8, 128);
}

static fl_status as_number(fl_plugin_call *call, const char *name) {
    fl_value bytes;
    TRY(fl->get(call, name, FL_BYTES_TYPE, &bytes));
    return fl->set(call, name, INT64, bytes.data);
}

static fl_status run_linked(const void *state, fl_plugin_call *call) {
    const linked *self = state;
    if (fl->round(call) == 0) {
        runs++;
        int64_t own =
            ((const int64_t *)fl->chunk(call, (uint64_t)fl->row(call) / 8))[fl->row(call) % 8];
        if (own < 0)
            return fl->fail(call, FL_ERR_CORRUPT, "%lld is no index", (long long)own);
        TRY(set_number(call, "own", own));
        TRY(read_numbers(self, call, "next", own, 1));
        return FL_PENDING;
    }
    void **kept = fl->thread_state(call);
    if (kept && !*kept && (*kept = malloc(1)))
        thread_states++;
    if (self->draws) {
        TRY(as_number(call, "drawn"));
        TRY(set_number(call, "draw", (int64_t)fl->draw_below(call, (uint64_t)self->rows)));
    }
    return as_number(call, "next");
}

static fl_status plan_chunk(const void *state, fl_plugin_call *call) {
    return read_numbers(state, call, "stored", 8 * fl->row(call), 8);
}

static fl_status decode_chunk(const void *state, fl_plugin_call *call, void **decoded,
                              size_t *size_bytes) {
    (void)state;
    fl_value stored;
    TRY(fl->get(call, "stored", NULL, &stored));
    if (!(*decoded = malloc(*size_bytes = stored.size_bytes)))
        return fl->fail(call, FL_ERR_MEMORY, "out of memory");
    memcpy(*decoded, stored.data, stored.size_bytes);
    decoded_chunks++;
    live_chunks++;
    return FL_OK;
}

static void release_chunk(void *decoded) {
    live_chunks--;
    free(decoded);
}

static void release_thread_state(void *state) {
    thread_states--;
    free(state);
}

static const fl_plugin_type linked_type = {
    sizeof(fl_plugin_type),
    "linked",
    FL_TRAIT_SOURCE | FL_TRAIT_RANDOM | FL_TRAIT_CACHEABLE,
    PARAMETERS(FL_PARAMETER(linked, path, PATH, .is_required = true),
               FL_PARAMETER(linked, draws, FLAG)),
    sizeof(linked),
    &(linked){.file = FL_PLUGIN_EXTENT_INIT},
    open_linked,
    close_linked,
    describe_linked,
    plan_linked,
    run_linked,
    plan_chunk,
    decode_chunk,
    release_chunk,
    release_thread_state,
};

/* ---- whole_files: each file as "data", and its row's parity as "label" ---- */

typedef struct whole_files {
    const char *const *paths;
    size_t count;
} whole_files;

static fl_status open_files(void *state, fl_plugin_call *call) {
    fl->set_rows(call, (int64_t)((whole_files *)state)->count);
    return FL_OK;
}

static fl_status describe_files(const void *state, fl_plugin_call *call) {
    (void)state;
    TRY(fl->declare(call, "data", FL_BYTES_TYPE, false));
    return fl->declare(call, "label", INT64, false);
}

static fl_status plan_files(const void *state, fl_plugin_call *call) {
    fl_plugin_extent file = FL_PLUGIN_EXTENT_INIT;
    file.uri = ((const whole_files *)state)->paths[fl->row(call)];
    TRY(fl->read(call, "data", &file));
    return set_number(call, "label", fl->row(call) % 2);
}

static const fl_plugin_type files_type = {
    sizeof(fl_plugin_type),
    "whole_files",
    FL_TRAIT_SOURCE,
    PARAMETERS(FL_PARAMETER(whole_files, paths, PATHS)),
    sizeof(whole_files),
    .open = open_files,
    .describe = describe_files,
    .plan = plan_files,
};

/* ---- payload: a file's first byte is the length of the ragged "payload" at its byte 1000 ---- */

static fl_status describe_payload(const void *state, fl_plugin_call *call) {
    (void)state;
    TRY(fl->get(call, "data", FL_BYTES_TYPE, &(fl_value){0}));
    fl->remove(call, "data");
    return fl->declare(call, "payload", FL_ARRAY_TYPE(FL_UINT8, FL_FREE_DIM), true);
}

static fl_status plan_payload(const void *state, fl_plugin_call *call) {
    (void)state;
    fl_plugin_extent file = FL_PLUGIN_EXTENT_INIT;
    if (!fl->extent(call, "data", &file))
        return FL_OK;
    TRY(fl->set(call, "uri", &(fl_value){FL_KIND_BYTES, .size_bytes = strlen(file.uri) + 1},
                file.uri));
    file.size_bytes = 1;
    return fl->read(call, "data", &file);
}

static fl_status run_payload(const void *state, fl_plugin_call *call) {
    (void)state;
    fl_value data, uri;
    TRY(fl->get(call, "data", FL_BYTES_TYPE, &data));
    const uint8_t *bytes = data.data;
    if (fl->get(call, "uri", NULL, &uri) != FL_OK) { /* `plan` was not called, so all is here */
        fl->remove(call, "data");
        return fl->set(call, "payload", FL_ARRAY_TYPE(FL_UINT8, bytes[0]), bytes + 1000);
    }
    if (fl->round(call) == 0) {
        TRY(fl->read(
            call, "data",
            &(fl_plugin_extent){sizeof(fl_plugin_extent), uri.data, 1000, .size_bytes = bytes[0]}));
        return FL_PENDING;
    }
    fl->remove(call, "data");
    fl->remove(call, "uri");
    return fl->set(call, "payload", FL_ARRAY_TYPE(FL_UINT8, (int64_t)data.size_bytes), bytes);
}

static const fl_plugin_type payload_type = {
    sizeof(fl_plugin_type), "payload",          .describe = describe_payload,
    .plan = plan_payload,   .run = run_payload,
};

/* ---- pad_payloads: on batches ---- */

static fl_status describe_padding(const void *state, fl_plugin_call *call) {
    (void)state;
    return fl->declare(call, "payload", FL_ARRAY_TYPE(FL_UINT8, FL_FREE_DIM), false);
}

static fl_status run_padding(const void *state, fl_plugin_call *call) {
    (void)state;
    int64_t count = 0, longest = 0;
    while (fl->seek(call, count))
        count++;
    fl_value *items = fl->scratch(call, (size_t)count * sizeof *items);
    for (int64_t i = 0; items && fl->seek(call, i); i++) {
        TRY(fl->get(call, "payload", FL_ARRAY_TYPE(FL_UINT8, FL_FREE_DIM), &items[i]));
        longest = items[i].shape[0] > longest ? items[i].shape[0] : longest;
    }
    uint8_t *rows = items ? fl->allocate(call, "payload", FL_ARRAY_TYPE(FL_UINT8, longest)) : NULL;
    for (int64_t i = 0; rows && i < count; i++)
        memcpy(memset(rows + i * longest, 0, (size_t)longest), items[i].data, items[i].size_bytes);
    return FL_OK;
}

static const fl_plugin_type padding_type = {
    sizeof(fl_plugin_type),       "pad_payloads",     FL_TRAIT_BATCHES,
    .describe = describe_padding, .run = run_padding,
};

/* ---- echo: gives its arguments back, or makes a mistake ---- */

typedef struct echo {
    int64_t whole;
    uint64_t seed;
    const double *numbers;
    size_t number_count;
    fl_value array;
    int mistake;
    const char *record;
} echo;

static fl_status describe_echo(const void *state, fl_plugin_call *call) {
    const echo *self = state;
    TRY(fl->declare(call, "whole", INT64, false));
    TRY(fl->declare(call, "seed", FL_SCALAR_TYPE(FL_UINT64), false));
    TRY(fl->declare(call, "numbers", FL_ARRAY_TYPE(FL_FLOAT64, FL_FREE_DIM), false));
    return fl->declare(call, "array", &self->array, false);
}

static fl_status run_echo(const void *state, fl_plugin_call *call) {
    const echo *self = state;
    runs++;
    switch (self->mistake) {
    case 1:
        fl->draw_uniform(call);
        break;
    case 2:
        return FL_END;
    case 3:
        return fl->read(call, "unread", &(fl_plugin_extent){sizeof(fl_plugin_extent), .uri = "/"});
    case 4:
        fl->set_rows(call, 1);
        break;
    case 5:
        return FL_PENDING;
    case 6:
        fl->allocate(call, "huge", FL_ARRAY_TYPE(FL_INT64, INT64_MAX, 4));
        break;
    default:
        break;
    }
    fl_value found = {.data = &(int64_t){self->whole + BUILD}};
    if (self->record && !fl->get_record(call, self->record, strlen(self->record), &found)) {
        fl->put_record(call, self->record, strlen(self->record), &self->whole, 8);
        found.data = &self->whole;
    }
    TRY(fl->set(call, "whole", INT64, found.data));
    TRY(fl->set(call, "seed", FL_SCALAR_TYPE(FL_UINT64), &self->seed));
    TRY(fl->set(call, "numbers", FL_ARRAY_TYPE(FL_FLOAT64, (int64_t)self->number_count),
                self->numbers));
    return fl->set(call, "array", &self->array, self->array.data);
}

static const fl_plugin_type echo_type = {
    sizeof(fl_plugin_type),
    "echo",
    FL_TRAIT_CACHEABLE,
    PARAMETERS(FL_PARAMETER(echo, whole, INTEGER), FL_PARAMETER(echo, seed, UNSIGNED),
               FL_PARAMETER(echo, numbers, NUMBERS, .low = -1, .high = 1),
               FL_PARAMETER(echo, array, ARRAY), FL_PARAMETER(echo, record, TEXT),
               FL_PARAMETER(echo, mistake, CHOICE,
                            .choices = (const char *const[]){"none", "draw", "end", "read", "stage",
                                                             "endless", "huge", NULL})),
    sizeof(echo),
    &(echo){.array.kind = FL_KIND_BYTES},
    .describe = describe_echo,
    .run = run_echo,
};

/* ---- careless, careless_batches: declare "y" as int64[2], and do something else ---- */

typedef struct careless {
    const char *name;
    int64_t width;
} careless;

static fl_status describe_careless(const void *state, fl_plugin_call *call) {
    (void)state;
    return fl->declare(call, "y", FL_ARRAY_TYPE(FL_INT64, 2), false);
}

static fl_status run_careless(const void *state, fl_plugin_call *call) {
    const careless *self = state;
    fl->allocate(call, "y", FL_ARRAY_TYPE(FL_INT64, 2));
    if (self->width)
        fl->allocate(call, self->name, FL_ARRAY_TYPE(FL_INT64, self->width));
    else
        fl->remove(call, self->name);
    return FL_OK;
}

static const fl_parameter careless_parameters[] = {
    FL_PARAMETER(careless, name, TEXT), FL_PARAMETER(careless, width, INTEGER), {0}};
static const fl_plugin_type careless_types[] = {
    {sizeof(fl_plugin_type), "careless", 0, careless_parameters, sizeof(careless),
     .describe = describe_careless, .run = run_careless},
    {sizeof(fl_plugin_type), "careless_batches", FL_TRAIT_BATCHES, careless_parameters,
     sizeof(careless), .describe = describe_careless, .run = run_careless},
};

/* ---- ramps: a clip of 3 frames, in which a pixel holds its column, its row and its frame ---- */

typedef struct ramps {
    int mistake;
} ramps;

enum {
    RIGHT,
    TWICE,
    TOO_FEW,
    OTHER_SIZE,
    UNDECLARED,
    OTHER_COUNT
};

_Atomic int64_t converted_pixels;

static void convert_ramps(void *user, const fl_plugin_pixels *out) {
    converted_pixels += (int64_t)out->width * out->height;
    for (int32_t y = 0; y < out->height; y++) {
        size_t row = (size_t)y * out->stride_bytes;
        for (int32_t x = 0; x < out->width; x++)
            out->planes[0][row + (size_t)x] = (uint8_t)(out->x + x);
        memset(out->planes[1] + row, out->y + y, out->stride_bytes);
        memset(out->planes[2] + row, *(const int *)user, out->stride_bytes);
    }
}

static fl_status describe_ramps(const void *state, fl_plugin_call *call) {
    (void)state;
    return fl->declare_clip(call, "video", 0, 3);
}

static fl_status run_ramps(const void *state, fl_plugin_call *call) {
    int mistake = ((const ramps *)state)->mistake, count = mistake == OTHER_COUNT ? 4 : 3;
    for (int index = count - 1; index >= (mistake == TOO_FEW); index--) {
        fl_plugin_frame frame = {sizeof frame, 90, mistake == OTHER_SIZE ? 70 + index : 70,
                                 convert_ramps, &index};
        TRY(fl->put_frame(call, mistake == UNDECLARED ? "x" : "video", mistake == TWICE ? 0 : index,
                          count, &frame));
    }
    return FL_OK;
}

static const fl_plugin_type ramps_type = {
    sizeof(fl_plugin_type),
    "ramps",
    0,
    PARAMETERS(FL_PARAMETER(
        ramps, mistake, CHOICE,
        .choices = (const char *const[]){"none", "twice", "few", "size", "name", "count", NULL})),
    sizeof(ramps),
    .describe = describe_ramps,
    .run = run_ramps,
};

FL_PLUGIN(fl, &linked_type, &files_type, &payload_type, &padding_type, &echo_type,
          &careless_types[0], &careless_types[1], &ramps_type)
