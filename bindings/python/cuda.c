/* Decoding on a device. A batch of jobs, and all memory, cross as addresses that the caller keeps
 * alive. */
#include "binding.h"

#include "kernels/cuda/compiler.h"
#include "kernels/cuda/driver.h"
#include "ops/image/defer.h"
#include "pipeline/dataset.h"

#define DEVICE_CAPSULE "feedline.cuda_device"

/* For "O&". */
FL_PY_FUNCTION(add_digests) {
    fl_dataset *data;
    int is_on;
    if (!PyArg_ParseTuple(args, "O&p", fl_py_to_dataset, &data, &is_on))
        return NULL;
    for (const fl_plan *plan = data->plans; plan < data->plans + data->plan_count; plan++)
        for (size_t i = 0; i < plan->op_count; i++)
            fl_op_add_digests(plan->ops[i].op, is_on);
    Py_RETURN_NONE;
}

static PyObject *pack(PyObject *tuple, fl_bytes *jobs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Py_ssize_t size;
        if (!PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)i), "y#", &jobs[i].data, &size))
            return NULL;
        jobs[i].size = (size_t)size;
    }
    size_t alike = fl_cuda_count_alike(jobs, count);
    if (alike < count)
        return PyLong_FromSize_t(alike);
    PyObject *packed =
        PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)fl_cuda_batch_bytes(jobs, count));
    void *batch = packed ? PyByteArray_AsString(packed) : NULL;
    if (batch)
        WITHOUT_GIL(fl_cuda_pack(jobs, count, FL_CUDA_SCRATCH_BYTES, batch));
    return packed;
}

FL_PY_FUNCTION_OF(pack_jobs, tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 1)
        return PyErr_Format(PyExc_ValueError, "it takes a tuple of one job or more");
    fl_bytes *jobs = fl_alloc((size_t)count, sizeof *jobs);
    PyObject *result = jobs ? pack(tuple, jobs, (size_t)count) : PyErr_NoMemory();
    fl_free(jobs);
    return result;
}

FL_PY_FUNCTION_OF(describe_jobs, address) {
    const fl_cuda_batch *batch;
    if (!fl_py_to_address(address, &batch))
        return NULL;
    unsigned height = batch->height, width = batch->width;
    bool is_planar = batch->format.is_planar;
    return Py_BuildValue("s(IIII)KI", fl_dtype_name((fl_dtype)batch->format.dtype), batch->count,
                         is_planar ? 3 : height, is_planar ? height : width, is_planar ? width : 3,
                         (unsigned long long)batch->scratch_bytes, batch->jpeg_count);
}

FL_PY_FUNCTION(compile_kernels) {
    const char *nvrtc_path;
    int capability;
    if (!PyArg_ParseTuple(args, "yi", &nvrtc_path, &capability))
        return NULL;
    fl_arena arena = {0};
    fl_cuda_program program;
    PyObject *result =
        SUCCEEDS_WITHOUT_GIL(fl_cuda_compile, nvrtc_path, capability, &arena, &program)
            ? Py_BuildValue("y#ss", program.image.data, (Py_ssize_t)program.image.size, program.ptx,
                            program.log)
            : NULL;
    fl_arena_free(&arena);
    return result;
}

FL_PY_FUNCTION(open_cuda) {
    const char *driver_path, *nvrtc_path;
    int ordinal;
    fl_cuda_device *device;
    return PyArg_ParseTuple(args, "yyi", &driver_path, &nvrtc_path, &ordinal) &&
                   SUCCEEDS_WITHOUT_GIL(fl_cuda_open, driver_path, nvrtc_path, ordinal, &device)
               ? PyCapsule_New(device, DEVICE_CAPSULE, NULL)
               : NULL;
}

FL_PY_FUNCTION(run_jobs) {
    PyObject *capsule;
    void *stream;
    const fl_cuda_batch *batch;
    fl_cuda_launch memory = {0};
    if (!PyArg_ParseTuple(args, "OO&O&O&O&O&", &capsule, fl_py_to_address, &stream,
                          fl_py_to_address, &batch, fl_py_to_address, &memory.batch,
                          fl_py_to_address, &memory.scratch, fl_py_to_address, &memory.out))
        return NULL;
    bool is_done;
    if (capsule == Py_None) {
        uint64_t seed = 0;
        is_done =
            SUCCEEDS_WITHOUT_GIL(fl_cuda_launch_all, batch, memory, fl_cuda_launch_on_host, &seed);
    } else {
        const fl_cuda_device *device = PyCapsule_GetPointer(capsule, DEVICE_CAPSULE);
        is_done = device && SUCCEEDS_WITHOUT_GIL(fl_cuda_queue, device, batch, memory, stream);
    }
    return is_done ? Py_NewRef(Py_None) : NULL;
}

FL_PY_FUNCTION(find_wrong_image) {
    const fl_cuda_batch *batch;
    const uint8_t *result;
    int64_t index;
    return PyArg_ParseTuple(args, "O&O&", fl_py_to_address, &batch, fl_py_to_address, &result) &&
                   SUCCEEDS_WITHOUT_GIL(fl_cuda_find_difference, batch, result, &index)
               ? PyLong_FromLongLong(index)
               : NULL;
}
