/* Deferred images: the functions behind python/feedline/_workers/deferred. */
#include "binding.h"

#include "kernels/tensor.h"
#include "ops/image/deferred.h"

#include <string.h>

#define JPEG_NAME "feedline.checked_jpeg"

/* The GIL guards this. A call takes it for as long as it works, so calls that overlap have their
 * own, and a fork cannot find it locked. */
static fl_arena spare_arena;

static fl_arena take_arena(void) {
    fl_arena arena = spare_arena;
    spare_arena = (fl_arena){0};
    return arena;
}

static void return_arena(fl_arena *arena) {
    fl_arena_free(&spare_arena);
    fl_arena_reset(arena);
    spare_arena = *arena;
}

typedef struct checked_jpeg {
    PyObject *file;
    fl_deferred_source source;
    fl_jpeg_entry entries[];
} checked_jpeg;

static void free_jpeg(PyObject *capsule) {
    checked_jpeg *checked = PyCapsule_GetPointer(capsule, JPEG_NAME);
    Py_DECREF(checked->file);
    fl_free(checked);
}

static PyObject *keep_jpeg(PyObject *file, const fl_jpeg *jpeg, fl_jpeg_entries entries) {
    size_t count = (jpeg->frame->mcu_count - 1) / entries.spacing_mcus + 1;
    checked_jpeg *checked = fl_alloc(1, sizeof *checked + count * sizeof *entries.items);
    if (!checked)
        return PyErr_NoMemory();
    entries.items = memcpy(checked->entries, entries.items, count * sizeof *entries.items);
    checked->file = file;
    checked->source = (fl_deferred_source){.width = jpeg->width,
                                           .height = jpeg->height,
                                           .channels = jpeg->channels,
                                           .jpeg = jpeg->frame->file,
                                           .entries = entries};
    PyObject *capsule = PyCapsule_New(checked, JPEG_NAME, free_jpeg);
    if (capsule)
        Py_INCREF(file);
    else
        fl_free(checked);
    return capsule;
}

FL_PY_FUNCTION(check_jpeg) {
    PyObject *file, *capsule;
    if (!PyArg_ParseTuple(args, "SO", &file, &capsule))
        return NULL;
    fl_keyed *store = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, STORE_CAPSULE);
    if (PyErr_Occurred())
        return NULL;
    fl_bytes encoded = {(const uint8_t *)PyBytes_AsString(file), (size_t)PyBytes_Size(file)};
    fl_arena arena = take_arena();
    fl_jpeg jpeg;
    fl_jpeg_entries entries;
    fl_jpeg_visit visit = FL_JPEG_DECLINED;
    if (fl_jpeg_open(&jpeg, encoded, &arena))
        WITHOUT_GIL(visit = fl_jpeg_check(&jpeg, store, &arena, &entries));
    PyObject *result =
        visit == FL_JPEG_DECLINED
            ? Py_NewRef(Py_None)
            : Py_BuildValue("N(ii)iN", keep_jpeg(file, &jpeg, entries), jpeg.width, jpeg.height,
                            jpeg.channels, PyBool_FromLong(visit == FL_JPEG_LATER_VISIT));
    return_arena(&arena);
    return result;
}

static bool refuse(const char *reason) {
    PyErr_SetString(PyExc_ValueError, reason);
    return false;
}

/* The caller releases `view`. */
static bool to_source(PyObject *object, fl_deferred_source *source, Py_buffer *view) {
    if (PyCapsule_IsValid(object, JPEG_NAME)) {
        *source = ((const checked_jpeg *)PyCapsule_GetPointer(object, JPEG_NAME))->source;
        return true;
    }
    if (PyObject_GetBuffer(object, view, PyBUF_C_CONTIGUOUS) < 0)
        return false;
    const Py_ssize_t *shape = view->shape;
    if (view->len == 0 || view->len / 4 > FL_MAX_PIXELS)
        return refuse("the source's size is out of range");
    if (view->ndim == 3 && view->itemsize == 1 && (shape[0] == 1 || shape[0] == 3))
        *source = (fl_deferred_source){
            .width = (int32_t)shape[2], .height = (int32_t)shape[1], .channels = (int32_t)shape[0]};
    else if (view->ndim == 2 && view->itemsize == 4)
        *source = (fl_deferred_source){.width = (int32_t)shape[1],
                                       .height = (int32_t)shape[0],
                                       .channels = 3,
                                       .pixel_bytes = 4};
    else
        return refuse("the source is neither uint8[1 or 3, H, W] nor uint32[H, W]");
    source->pixels = view->buf;
    return true;
}

static bool lies_inside(fl_rect rect, int32_t width, int32_t height) {
    return rect.x >= 0 && rect.y >= 0 && rect.width > 0 && rect.height > 0 &&
           rect.width <= width - rect.x && rect.height <= height - rect.y;
}

/* `box` must outlive the job. */
static bool to_resize(PyObject *resize, fl_render_spec *spec, float box[4]) {
    static const fl_filter by_pillow_number[] = {FL_FILTER_NEAREST,  FL_FILTER_LANCZOS,
                                                 FL_FILTER_BILINEAR, FL_FILTER_BICUBIC,
                                                 FL_FILTER_BOX,      FL_FILTER_HAMMING};
    spec->resized_width = spec->source_width;
    spec->resized_height = spec->source_height;
    if (resize == Py_None)
        return true;
    unsigned filter;
    int is_across_first;
    PyObject *corners;
    if (!PyArg_ParseTuple(resize, "(ii)IOp", &spec->resized_width, &spec->resized_height, &filter,
                          &corners, &is_across_first))
        return false;
    if (filter >= FL_COUNT(by_pillow_number) || spec->resized_width < 1 ||
        spec->resized_height < 1 || spec->resized_width > FL_MAX_PIXELS / spec->resized_height)
        return refuse("the resize is out of range");
    spec->filter = by_pillow_number[filter];
    spec->is_across_first = is_across_first;
    if (corners == Py_None)
        return true;
    if (!PyArg_ParseTuple(corners, "ffff", box, box + 1, box + 2, box + 3))
        return false;
    spec->box = box;
    return (box[0] >= 0 && box[0] < box[2] && box[2] <= (float)spec->source_width && box[1] >= 0 &&
            box[1] < box[3] && box[3] <= (float)spec->source_height) ||
           refuse("the box is out of range");
}

/* Gives the size of the output, or 0 after an error. */
static size_t check_job(const fl_deferred_job *job, fl_pixel_format *format, size_t tables_bytes) {
    const fl_render_spec *spec = &job->render;
    fl_rect crop = {job->crop_x, job->crop_y, spec->source_width, spec->source_height};
    if (!lies_inside(crop, job->source.width, job->source.height) ||
        !lies_inside(spec->window, spec->resized_width, spec->resized_height))
        return refuse("the crop is out of range");
    if (spec->channels != 3 && spec->channels != job->source.channels)
        return refuse("the channels do not suit the source");
    size_t items = (size_t)spec->channels * FL_LEVELS;
    if (spec->tables && tables_bytes != 2 * items && tables_bytes != 4 * items)
        return refuse("the tables do not suit the channels");
    size_t item_bytes = spec->tables ? tables_bytes / items : 1;
    /* With tables, the type gives only the size of an item. */
    format->dtype = item_bytes == 1 ? FL_UINT8 : item_bytes == 2 ? FL_FLOAT16 : FL_FLOAT32;
    return (size_t)spec->window.width * (size_t)spec->window.height * (size_t)spec->channels *
           item_bytes;
}

/* Returns a new reference to what will hold the output. The caller releases `view`. */
static PyObject *to_output(PyObject *object, size_t size_bytes, void **out, Py_buffer *view) {
    if (object == Py_None) {
        PyObject *made = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size_bytes);
        *out = made ? PyBytes_AsString(made) : NULL;
        return made;
    }
    Py_ssize_t room_bytes;
    if (PyTuple_Check(object)) {
        PyObject *address;
        if (!PyArg_ParseTuple(object, "O!n", &PyLong_Type, &address, &room_bytes))
            return NULL;
        *out = PyLong_AsVoidPtr(address);
    } else {
        if (PyObject_GetBuffer(object, view, PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS) < 0)
            return NULL;
        *out = view->buf;
        room_bytes = view->len;
    }
    return (*out && (size_t)room_bytes == size_bytes) || refuse("the output has the wrong size")
               ? Py_NewRef(object)
               : NULL;
}

FL_PY_FUNCTION(render_deferred) {
    fl_pixel_format format = {.std = {1, 1, 1}};
    fl_deferred_job job = {.render.format = &format};
    fl_render_spec *spec = &job.render;
    fl_rect *window = &spec->window;
    PyObject *source, *resize, *out;
    int flip_x, flip_y, is_planar, is_bgr, is_final;
    const char *tables;
    Py_ssize_t tables_bytes;
    if (!PyArg_ParseTuple(args, "O(iiii)O(iiii)ppi(ppz#p)O", &source, &job.crop_x, &job.crop_y,
                          &spec->source_width, &spec->source_height, &resize, &window->x,
                          &window->y, &window->width, &window->height, &flip_x, &flip_y,
                          &spec->channels, &is_planar, &is_bgr, &tables, &tables_bytes, &is_final,
                          &out))
        return NULL;
    spec->flip_x = flip_x;
    spec->flip_y = flip_y;
    spec->is_final = is_final;
    format.is_planar = is_planar;
    spec->tables = tables;
    job.is_bgr = is_bgr;

    Py_buffer source_view = {0}, out_view = {0};
    float box[4];
    size_t size_bytes = to_source(source, &job.source, &source_view) && to_resize(resize, spec, box)
                            ? check_job(&job, &format, (size_t)tables_bytes)
                            : 0;
    PyObject *result = size_bytes ? to_output(out, size_bytes, &spec->out, &out_view) : NULL;
    if (result) {
        fl_arena arena = take_arena();
        bool is_done;
        Py_BEGIN_ALLOW_THREADS;
        is_done = fl_deferred_render(&job, &arena);
        Py_END_ALLOW_THREADS;
        return_arena(&arena);
        if (!is_done) {
            Py_DECREF(result);
            result = job.source.pixels ? PyErr_NoMemory() : Py_NewRef(Py_None);
        }
    }
    PyBuffer_Release(&source_view);
    PyBuffer_Release(&out_view);
    return result;
}

FL_PY_FUNCTION(standardize) {
    unsigned long long in, out;
    Py_ssize_t count, planes_bytes, deviations_bytes;
    const char *means, *deviations;
    if (!PyArg_ParseTuple(args, "KKny#y#", &in, &out, &count, &means, &planes_bytes, &deviations,
                          &deviations_bytes))
        return NULL;
    size_t planes = (size_t)planes_bytes / sizeof(float);
    if (!planes || planes_bytes != deviations_bytes || count < 0 || (size_t)count % planes) {
        refuse("the means and deviations do not suit the tensor");
        return NULL;
    }
    size_t area = (size_t)count / planes;
    Py_BEGIN_ALLOW_THREADS;
    for (size_t c = 0; c < planes; c++) {
        float mean, deviation;
        memcpy(&mean, means + c * sizeof mean, sizeof mean);
        memcpy(&deviation, deviations + c * sizeof deviation, sizeof deviation);
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a tensor gives its address as a number
        fl_standardize((const float *)in + c * area, area, mean, deviation,
                       (float *)out + c * area);
    }
    Py_END_ALLOW_THREADS;
    Py_RETURN_NONE;
}
