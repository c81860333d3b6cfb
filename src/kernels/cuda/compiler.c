#include "kernels/cuda/compiler.h"

#include "kernels/cuda/layout.h"
#include "kernels/cuda/library.h"

#include <stdio.h>

/* cmake/cuda_sources.cmake writes it: source_names and source_texts, with kernels.cu first. */
#include <cuda_sources.h>

/* clang-format off */
#define EACH_FUNCTION(apply)                                                                       \
    apply(const char *, nvrtcGetErrorString, int)                                                  \
    apply(int, nvrtcGetNumSupportedArchs, int *)                                                   \
    apply(int, nvrtcGetSupportedArchs, int *)                                                      \
    apply(int, nvrtcCreateProgram, void **, const char *, const char *, int,                       \
          const char *const *, const char *const *)                                                \
    apply(int, nvrtcCompileProgram, void *, int, const char *const *)                              \
    apply(int, nvrtcGetProgramLogSize, void *, size_t *)                                           \
    apply(int, nvrtcGetProgramLog, void *, char *)                                                 \
    apply(int, nvrtcGetPTXSize, void *, size_t *)                                                  \
    apply(int, nvrtcGetPTX, void *, char *)                                                        \
    apply(int, nvrtcGetCUBINSize, void *, size_t *)                                                \
    apply(int, nvrtcGetCUBIN, void *, char *)                                                      \
    apply(int, nvrtcDestroyProgram, void **)
/* clang-format on */

typedef struct compiler {
    struct {
        EACH_FUNCTION(FL_CUDA_POINTER)
    } api;
    fl_arena *arena;
    void *program;
    int target;
    bool knows_device;
} compiler;

#define CONSTANT(name)                                                                             \
    { #name, name }

/* What the kernels take from headers that NVRTC cannot read, and the sizes that they check. */
static const struct {
    const char *name;
    int value;
} constants[] = {
    CONSTANT(FL_IDCT_BITS),
    CONSTANT(FL_IDCT_COLUMN_SHIFT),
    CONSTANT(FL_IDCT_ROW_SHIFT),
    CONSTANT(FL_IDCT_2_BY_2),
    CONSTANT(FL_IDCT_2_BY_6),
    CONSTANT(FL_IDCT_6_BY_6),
    CONSTANT(FL_IDCT_73_BY_73),
    CONSTANT(FL_IDCT_73_BY_15),
    CONSTANT(FL_IDCT_15_BY_15),
    CONSTANT(FL_IDCT_7_BY_7),
    CONSTANT(FL_IDCT_7_BY_1),
    CONSTANT(FL_IDCT_1_BY_1),
    CONSTANT(FL_IDCT_3_BY_3),
    CONSTANT(FL_IDCT_3_BY_5),
    CONSTANT(FL_IDCT_5_BY_5),
    CONSTANT(FL_RED_BY_CR),
    CONSTANT(FL_GREEN_BY_CB),
    CONSTANT(FL_GREEN_BY_CR),
    CONSTANT(FL_BLUE_BY_CB),
    CONSTANT(FL_WEIGHT_BITS),
    CONSTANT(FL_FILTER_NEAREST),
    CONSTANT(FL_FILTER_BILINEAR),
    {"FL_HOST_JOB_BYTES", sizeof(fl_cuda_job)},
    {"FL_HOST_BATCH_BYTES", sizeof(fl_cuda_batch)},
};

static fl_status check(const compiler *work, int result, fl_error *err) {
    if (result)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "NVRTC: %s", work->api.nvrtcGetErrorString(result));
    return FL_OK;
}

/* The newest architecture that NVRTC knows, and that the device can run. */
static fl_status choose_target(compiler *work, int capability, fl_error *err) {
    int count;
    FL_TRY(check(work, work->api.nvrtcGetNumSupportedArchs(&count), err));
    int *known = fl_arena_alloc(work->arena, (size_t)count, sizeof *known);
    if (!known)
        return fl_fail_memory(err);
    FL_TRY(check(work, work->api.nvrtcGetSupportedArchs(known), err));
    for (int i = 0; i < count; i++)
        if (known[i] <= capability)
            work->target = FL_MAX(work->target, known[i]);
    work->knows_device = work->target == capability;
    if (work->target)
        return FL_OK;
    return fl_fail(err, FL_ERR_UNSUPPORTED,
                   "this NVRTC cannot compile for compute capability %d.%d", capability / 10,
                   capability % 10);
}

static int run(const compiler *work) {
    char texts[FL_COUNT(constants) + 1][64];
    const char *options[FL_COUNT(texts) + 3];
    size_t count = 0;
    for (; count < FL_COUNT(constants); count++) {
        snprintf(texts[count], sizeof *texts, "-D%s=%d", constants[count].name,
                 constants[count].value);
        options[count] = texts[count];
    }
    snprintf(texts[count], sizeof *texts, "--gpu-architecture=%s_%d",
             work->knows_device ? "sm" : "compute", work->target);
    options[count] = texts[count];
    options[++count] = "--std=c++17";
    /* By default it fuses a multiply and an add, which would change the resize's weights. */
    options[++count] = "--fmad=false";
    options[++count] = "--ptxas-options=--warn-on-local-memory-usage";
    return work->api.nvrtcCompileProgram(work->program, (int)FL_COUNT(options), options);
}

static fl_status fetch(const compiler *work, int (*measure)(void *, size_t *),
                       int (*get)(void *, char *), fl_bytes *out, fl_error *err) {
    FL_TRY(check(work, measure(work->program, &out->size), err));
    char *data = fl_arena_alloc(work->arena, out->size + 1, 1);
    if (!data)
        return fl_fail_memory(err);
    data[out->size] = '\0';
    out->data = (const uint8_t *)data;
    return check(work, get(work->program, data), err);
}

static fl_status build(const compiler *work, fl_cuda_program *out, fl_error *err) {
    int result = run(work);
    fl_bytes log;
    FL_TRY(fetch(work, work->api.nvrtcGetProgramLogSize, work->api.nvrtcGetProgramLog, &log, err));
    out->log = (const char *)log.data;
    if (result)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "NVRTC: %s: %s",
                       work->api.nvrtcGetErrorString(result), out->log);
    FL_TRY(fetch(work, work->api.nvrtcGetPTXSize, work->api.nvrtcGetPTX, &out->image, err));
    out->ptx = (const char *)out->image.data;
    if (!work->knows_device)
        return FL_OK;
    return fetch(work, work->api.nvrtcGetCUBINSize, work->api.nvrtcGetCUBIN, &out->image, err);
}

fl_status fl_cuda_compile(const char *nvrtc_path, int capability, fl_arena *arena,
                          fl_cuda_program *out, fl_error *err) {
    static const char *const names[] = {EACH_FUNCTION(FL_CUDA_NAME)};
    compiler work = {.arena = arena};
    FL_TRY(fl_cuda_open_library(nvrtc_path, names, FL_COUNT(names), &work.api, err));
    FL_TRY(choose_target(&work, capability, err));
    int result = work.api.nvrtcCreateProgram(&work.program, source_texts[0], source_names[0],
                                             (int)FL_COUNT(source_names) - 1, source_texts + 1,
                                             source_names + 1);
    FL_TRY(check(&work, result, err));
    fl_status status = build(&work, out, err);
    work.api.nvrtcDestroyProgram(&work.program);
    return status;
}
