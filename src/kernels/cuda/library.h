/* A library of NVIDIA's that is opened at run time, so that building needs no CUDA. */
#ifndef FL_KERNELS_CUDA_LIBRARY_H
#define FL_KERNELS_CUDA_LIBRARY_H

#include "base/error.h"

#include <dlfcn.h>
#include <string.h>

/* Fills in a struct that has a pointer for each name, in their order. The library stays open, as
 * these cannot be unloaded safely. */
static inline fl_status fl_cuda_open_library(const char *path, const char *const *names,
                                             size_t count, void *functions, fl_error *err) {
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "%s", dlerror());
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, names[i]);
        if (!function)
            return fl_fail(err, FL_ERR_UNSUPPORTED, "%s lacks %s; is it too old?", path, names[i]);
        memcpy((char *)functions + i * sizeof function, &function, sizeof function);
    }
    return FL_OK;
}

/* For a list of apply(result, name, parameters...). */
#define FL_CUDA_POINTER(result, name, ...) result (*(name))(__VA_ARGS__);
#define FL_CUDA_NAME(result, name, ...) #name,

#endif
