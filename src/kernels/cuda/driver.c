#include "kernels/cuda/driver.h"

#include "kernels/cuda/compiler.h"
#include "kernels/cuda/library.h"

/* clang-format off */
#define EACH_FUNCTION(apply)                                                                       \
    apply(int, cuGetErrorString, int, const char **)                                               \
    apply(int, cuInit, unsigned)                                                                   \
    apply(int, cuDeviceGet, int *, int)                                                            \
    apply(int, cuDeviceGetAttribute, int *, int, int)                                              \
    apply(int, cuDevicePrimaryCtxRetain, void **, int)                                             \
    apply(int, cuDevicePrimaryCtxRelease_v2, int)                                                  \
    apply(int, cuCtxPushCurrent_v2, void *)                                                        \
    apply(int, cuCtxPopCurrent_v2, void **)                                                        \
    apply(int, cuModuleLoadData, void **, const void *)                                            \
    apply(int, cuModuleUnload, void *)                                                             \
    apply(int, cuModuleGetFunction, void **, void *, const char *)                                 \
    apply(int, cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned,           \
          unsigned, unsigned, void *, void **, void **)
/* clang-format on */

#define CALL(device, err, function, ...)                                                           \
    check(device, #function, (device)->api.function(__VA_ARGS__), err)
#define KERNEL_NAME(name) "feedline_" #name,

enum {
    CAPABILITY_MAJOR = 75,
    CAPABILITY_MINOR = 76,
};

struct fl_cuda_device {
    struct {
        EACH_FUNCTION(FL_CUDA_POINTER)
    } api;
    int handle;
    void *context;
    void *kernels[FL_CUDA_KERNELS];
};

static fl_status check(const fl_cuda_device *device, const char *call, int result, fl_error *err) {
    const char *text = NULL;
    if (!result)
        return FL_OK;
    device->api.cuGetErrorString(result, &text);
    return fl_fail(err, FL_ERR_UNSUPPORTED, "%s: %s (CUDA error %d)", call,
                   text ? text : "unknown error", result);
}

/* Undoes a push, and passes on the status of the work in between. */
static fl_status leave_context(const fl_cuda_device *device, fl_status status, fl_error *err) {
    void *context;
    fl_status left = CALL(device, status == FL_OK ? err : NULL, cuCtxPopCurrent_v2, &context);
    return status == FL_OK ? left : status;
}

static fl_status load_kernels(fl_cuda_device *device, const void *image, fl_error *err) {
    static const char *const names[] = {FL_CUDA_EACH_KERNEL(KERNEL_NAME)};
    void *module;
    FL_TRY(CALL(device, err, cuModuleLoadData, &module, image));
    fl_status status = FL_OK;
    for (int i = 0; status == FL_OK && i < FL_CUDA_KERNELS; i++)
        status = CALL(device, err, cuModuleGetFunction, &device->kernels[i], module, names[i]);
    if (status != FL_OK)
        device->api.cuModuleUnload(module);
    return status;
}

static fl_status set_up(fl_cuda_device *device, const char *nvrtc_path, int ordinal,
                        fl_arena *arena, fl_error *err) {
    int major, minor;
    FL_TRY(CALL(device, err, cuInit, 0));
    FL_TRY(CALL(device, err, cuDeviceGet, &device->handle, ordinal));
    FL_TRY(CALL(device, err, cuDeviceGetAttribute, &major, CAPABILITY_MAJOR, device->handle));
    FL_TRY(CALL(device, err, cuDeviceGetAttribute, &minor, CAPABILITY_MINOR, device->handle));
    fl_cuda_program program;
    FL_TRY(fl_cuda_compile(nvrtc_path, 10 * major + minor, arena, &program, err));
    FL_TRY(CALL(device, err, cuDevicePrimaryCtxRetain, &device->context, device->handle));
    fl_status status = CALL(device, err, cuCtxPushCurrent_v2, device->context);
    if (status == FL_OK)
        status = leave_context(device, load_kernels(device, program.image.data, err), err);
    if (status != FL_OK)
        device->api.cuDevicePrimaryCtxRelease_v2(device->handle);
    return status;
}

fl_status fl_cuda_open(const char *driver_path, const char *nvrtc_path, int ordinal,
                       fl_cuda_device **out, fl_error *err) {
    static const char *const names[] = {EACH_FUNCTION(FL_CUDA_NAME)};
    fl_cuda_device device = {0};
    fl_arena arena = {0};
    *out = NULL;
    FL_TRY(fl_cuda_open_library(driver_path, names, FL_COUNT(names), &device.api, err));
    fl_status status = set_up(&device, nvrtc_path, ordinal, &arena, err);
    fl_arena_free(&arena);
    FL_TRY(status);
    *out = fl_clone(&device, 1, sizeof device);
    return *out ? FL_OK : fl_fail_memory(err);
}

typedef struct queue {
    const fl_cuda_device *device;
    void *stream;
} queue;

static fl_status launch(void *user, const fl_cuda_grid *grid, fl_error *err) {
    const queue *to = user;
    fl_cuda_launch argument = grid->launch;
    void *arguments[] = {&argument};
    return CALL(to->device, err, cuLaunchKernel, to->device->kernels[grid->kernel], grid->blocks,
                grid->images, 1, FL_CUDA_THREADS, 1, 1, 0, to->stream, arguments, NULL);
}

fl_status fl_cuda_queue(const fl_cuda_device *device, const fl_cuda_batch *batch,
                        fl_cuda_launch memory, void *stream, fl_error *err) {
    FL_TRY(CALL(device, err, cuCtxPushCurrent_v2, device->context));
    queue to = {device, stream};
    return leave_context(device, fl_cuda_launch_all(batch, memory, launch, &to, err), err);
}
