/* A libcuda with two devices and no GPU. It is built against NVIDIA's own header, so its names and
 * types are the driver's. It refuses what a driver would, and runs the kernels on the host, late:
 * a launch waits in its queue until mock_synchronize(). One thread at a time. */
#include "kernels/cuda/host.h"

#include <cuda.h>
#include <elf.h>
#include <stdlib.h>

#define KERNEL_NAME(name) "feedline_" #name,
#define REQUIRE(condition, error)                                                                  \
    if (!(condition))                                                                              \
    return CUDA_ERROR_##error
/* Fails the call that mock_calls_left counts down to. */
#define ENTER()                                                                                    \
    REQUIRE(is_ready, NOT_INITIALIZED);                                                            \
    REQUIRE(mock_calls_left-- != 0, UNKNOWN)

struct CUctx_st {
    int references;
};
struct CUfunc_st {
    CUcontext context;
    int kernel;
};
struct CUmod_st {
    struct CUfunc_st functions[FL_CUDA_KERNELS];
    size_t size_bytes;
    char image[];
};

int mock_capability = 90, mock_calls_left = -1;
int mock_depth, mock_references, mock_modules, mock_queued;
CUstream mock_stream; /* the only one that exists */

static bool is_ready;
static struct CUctx_st contexts[2];
static CUcontext stack[8];
static fl_cuda_grid queue[64];

void mock_synchronize(void) {
    for (int i = 0; i < mock_queued; i++)
        fl_cuda_run_on_host(&queue[i], (uint64_t)i);
    mock_queued = 0;
}

CUresult cuGetErrorString(CUresult error, const char **text) {
    *text = error == CUDA_ERROR_UNKNOWN ? NULL : "refused by the mock";
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0, INVALID_VALUE);
    is_ready = true;
    return CUDA_SUCCESS;
}

/* A handle is not its ordinal. */
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER();
    REQUIRE(ordinal == 0 || ordinal == 1, INVALID_DEVICE);
    *device = 100 + ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER();
    REQUIRE(device / 2 == 50, INVALID_DEVICE);
    bool is_major = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    REQUIRE(is_major || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, INVALID_VALUE);
    *value = is_major ? mock_capability / 10 : mock_capability % 10;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER();
    REQUIRE(device / 2 == 50, INVALID_DEVICE);
    *context = &contexts[device % 2];
    (*context)->references++;
    mock_references++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    REQUIRE(device / 2 == 50 && contexts[device % 2].references, INVALID_CONTEXT);
    contexts[device % 2].references--;
    mock_references--;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER();
    REQUIRE((context == contexts || context == contexts + 1) && context->references &&
                mock_depth < (int)FL_COUNT(stack),
            INVALID_CONTEXT);
    stack[mock_depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    REQUIRE(mock_depth, INVALID_CONTEXT);
    *context = stack[--mock_depth];
    return CUDA_SUCCESS;
}

/* A cubin must be for this very device, and PTX for it or an older one. 0 if it is not. */
static size_t measure_image(const void *image) {
    const Elf64_Ehdr *elf = image;
    if (memcmp(image, ELFMAG, SELFMAG) == 0) {
        int target =
            (int)(elf->e_ident[EI_ABIVERSION] > 7 ? elf->e_flags >> 8 : elf->e_flags) % 256;
        return elf->e_machine == EM_CUDA && target == mock_capability ? elf->e_shoff : 0;
    }
    const char *target = strstr(image, ".target sm_");
    return target && strtol(target + 11, NULL, 10) <= mock_capability ? strlen(image) : 0;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER();
    REQUIRE(mock_depth, INVALID_CONTEXT);
    size_t size_bytes = measure_image(image);
    REQUIRE(size_bytes, NO_BINARY_FOR_GPU);
    *module = malloc(sizeof **module + size_bytes);
    REQUIRE(*module, OUT_OF_MEMORY);
    for (int i = 0; i < FL_CUDA_KERNELS; i++)
        (*module)->functions[i] = (struct CUfunc_st){stack[mock_depth - 1], i};
    (*module)->size_bytes = size_bytes;
    memcpy((*module)->image, image, size_bytes);
    mock_modules++;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    REQUIRE(mock_depth && stack[mock_depth - 1] == module->functions[0].context, INVALID_CONTEXT);
    free(module);
    mock_modules--;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    static const char *const names[] = {FL_CUDA_EACH_KERNEL(KERNEL_NAME)};
    ENTER();
    REQUIRE(mock_depth, INVALID_CONTEXT);
    REQUIRE(memmem(module->image, module->size_bytes, name, strlen(name)), NOT_FOUND);
    for (int i = 0; i < FL_CUDA_KERNELS; i++) {
        *function = &module->functions[i];
        if (strcmp(names[i], name) == 0)
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra) {
    ENTER();
    REQUIRE(mock_depth && stack[mock_depth - 1] == function->context, INVALID_CONTEXT);
    REQUIRE(stream == mock_stream, INVALID_HANDLE);
    REQUIRE(grid_x && grid_x <= INT32_MAX && grid_y && grid_y <= 65535 && grid_z == 1 &&
                block_x == FL_CUDA_THREADS && block_y == 1 && block_z == 1 && !shared_bytes &&
                arguments && !extra,
            INVALID_VALUE);
    REQUIRE(mock_queued < (int)FL_COUNT(queue), LAUNCH_OUT_OF_RESOURCES);
    fl_cuda_launch launch = *(const fl_cuda_launch *)arguments[0];
    REQUIRE(((uintptr_t)launch.batch | (uintptr_t)launch.scratch) % FL_CUDA_ALIGNMENT == 0,
            MISALIGNED_ADDRESS);
    queue[mock_queued++] = (fl_cuda_grid){function->kernel, grid_x, grid_y, launch};
    return CUDA_SUCCESS;
}
