/* Pillow's operations on planes of bytes. python/feedline/_core.pyi describes them. */
#include "binding.h"
#include "kernels/blur.h"
#include "kernels/color.h"
#include "kernels/warp.h"

#include <math.h>
#include <string.h>

/* Kernels read no environment, so they need none of the care that WITHOUT_GIL takes. */
#define UNLOCKED(statement)                                                                        \
    do {                                                                                           \
        PyThreadState *saved_thread = PyEval_SaveThread();                                         \
        statement;                                                                                 \
        PyEval_RestoreThread(saved_thread);                                                        \
    } while (0)

/* What one call holds until finish(). */
typedef struct pixel_call {
    Py_buffer views[4];
    size_t view_count;
    fl_planes in, out;
    size_t area; /* of `in` */
    fl_isa isa;
    const fl_color_kernels *colors;
    fl_arena arena;
} pixel_call;

/* Returns `result`, or NULL if an exception is set. */
static PyObject *finish(pixel_call *call, PyObject *result) {
    for (size_t i = 0; i < call->view_count; i++)
        PyBuffer_Release(&call->views[i]);
    fl_arena_free(&call->arena);
    return PyErr_Occurred() ? NULL : Py_XNewRef(result);
}

static bool require(bool holds, const char *complaint) {
    if (!holds)
        PyErr_SetString(PyExc_ValueError, complaint);
    return holds;
}

/* For a kernel that needs memory. */
static PyObject *finish_done(pixel_call *call, bool had_memory) {
    return finish(call, had_memory ? Py_True : PyErr_NoMemory());
}

static const Py_buffer *hold(pixel_call *call, PyObject *object, const char *format, int flags) {
    Py_buffer *view = &call->views[call->view_count];
    if (PyObject_GetBuffer(object, view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT | flags) < 0)
        return NULL;
    call->view_count++;
    return require(strcmp(view->format, format) == 0, "an array has the wrong dtype") ? view : NULL;
}

static bool hold_planes(pixel_call *call, PyObject *object, int flags, fl_planes *out) {
    const Py_buffer *view = hold(call, object, "B", flags);
    if (!view || !require(view->ndim == 3 && view->len > 0 && view->shape[0] <= FL_MAX_CHANNELS &&
                              view->len / view->shape[0] <= FL_MAX_PIXELS,
                          "an image is uint8[channels, height, width], of 1 to 4 channels, and "
                          "neither empty nor past the limit of pixels"))
        return false;
    *out = (fl_planes){view->buf, (int32_t)view->shape[2], (int32_t)view->shape[1],
                       (int32_t)view->shape[0]};
    return true;
}

static size_t size_of(fl_planes image) {
    return fl_planes_area(image) * (size_t)image.channels;
}

static bool is_apart(fl_planes a, fl_planes b) {
    uintptr_t first = (uintptr_t)a.levels, second = (uintptr_t)b.levels;
    return first + size_of(a) <= second || second + size_of(b) <= first;
}

static bool has_shape(fl_planes image, int32_t channels, int32_t height, int32_t width) {
    return require(image.channels == channels && image.height == height && image.width == width,
                   "an image has the wrong shape");
}

static bool start_reading(pixel_call *call, PyObject *in) {
    call->isa = fl_isa_active();
    call->colors = fl_color_kernels_for(call->isa);
    bool is_held = hold_planes(call, in, 0, &call->in);
    call->area = fl_planes_area(call->in);
    return is_held;
}

typedef enum output_kind {
    ANY_SHAPE,
    SAME_SHAPE,
    MAY_BE_INPUT, /* and has its shape */
} output_kind;

static bool start(pixel_call *call, PyObject *in, PyObject *out, output_kind kind) {
    return start_reading(call, in) && hold_planes(call, out, PyBUF_WRITABLE, &call->out) &&
           (kind == ANY_SHAPE ||
            has_shape(call->out, call->in.channels, call->in.height, call->in.width)) &&
           require(is_apart(call->in, call->out) ||
                       (kind == MAY_BE_INPUT && call->in.levels == call->out.levels),
                   "the output overlaps the input");
}

/* For the kernels that work in place. */
static void copy_input(const pixel_call *call) {
    if (call->out.levels != call->in.levels)
        memcpy(call->out.levels, call->in.levels, size_of(call->in));
}

/* ---- Geometry ---- */

FL_PY_FUNCTION(pixels_transpose) {
    PyObject *in, *out;
    pixel_call call = {0};
    if (PyArg_ParseTuple(args, "OO", &in, &out) && start(&call, in, out, ANY_SHAPE) &&
        has_shape(call.out, call.in.channels, call.in.width, call.in.height))
        UNLOCKED(fl_transpose_planes(call.in, call.out.levels));
    return finish(&call, Py_None);
}

FL_PY_FUNCTION(pixels_reduce) {
    PyObject *in, *out;
    int x, y;
    pixel_call call = {0};
    if (!PyArg_ParseTuple(args, "OOii", &in, &out, &x, &y) || !start(&call, in, out, ANY_SHAPE) ||
        x < 1 || y < 1 || x > FL_MAX_REDUCTION || y > FL_MAX_REDUCTION ||
        !has_shape(call.out, call.in.channels, (call.in.height + y - 1) / y,
                   (call.in.width + x - 1) / x))
        return finish(&call, Py_False);
    bool had_memory;
    UNLOCKED(had_memory = fl_reduce_planes(call.in, x, y, call.out, &call.arena));
    return finish_done(&call, had_memory);
}

FL_PY_FUNCTION(pixels_affine) {
    PyObject *in, *out, *levels;
    double m[6];
    int filter;
    uint8_t fill[FL_MAX_CHANNELS];
    pixel_call call = {0};
    if (!PyArg_ParseTuple(args, "OO(dddddd)iO", &in, &out, m, m + 1, m + 2, m + 3, m + 4, m + 5,
                          &filter, &levels) ||
        !start(&call, in, out, ANY_SHAPE) ||
        !has_shape(call.out, call.in.channels, call.out.height, call.out.width))
        return finish(&call, NULL);
    for (int32_t c = 0; c < call.in.channels; c++) {
        PyObject *level = PySequence_GetItem(levels, c);
        bool is_level = level && PyArg_Parse(level, "b", &fill[c]);
        Py_XDECREF(level);
        if (!is_level)
            return finish(&call, NULL);
    }
    /* Pillow's numbers for bilinear and bicubic are one more than ours. */
    fl_warp warp = {call.in.levels,
                    call.in.width,
                    call.in.height,
                    call.in.channels,
                    m,
                    filter ? (fl_filter)((unsigned)filter - 1) : FL_FILTER_NEAREST,
                    fill,
                    call.out.levels,
                    call.out.width,
                    call.out.height};
    if ((filter != 0 && filter != 2 && filter != 3) || !fl_warp_can_be_exact(&warp))
        return finish(&call, Py_False);
    bool had_memory;
    UNLOCKED(had_memory = fl_warp_planes_exactly(call.isa, &warp, &call.arena));
    return finish_done(&call, had_memory);
}

/* ---- Colour ---- */

static bool is_color(const pixel_call *call) {
    return has_shape(call->in, 3, call->in.height, call->in.width);
}

#define THREE_PLANES(image) (image).levels, fl_planes_at(image, 1), fl_planes_at(image, 2)

FL_PY_FUNCTION(pixels_gray) {
    PyObject *in, *out;
    pixel_call call = {0};
    if (PyArg_ParseTuple(args, "OO", &in, &out) && start(&call, in, out, ANY_SHAPE) &&
        is_color(&call) && has_shape(call.out, 1, call.in.height, call.in.width))
        UNLOCKED(call.colors->gray(THREE_PLANES(call.in), call.area, call.out.levels));
    return finish(&call, Py_None);
}

static PyObject *convert(PyObject *args, bool is_to_hsv) {
    PyObject *in, *out;
    pixel_call call = {0};
    if (PyArg_ParseTuple(args, "OO", &in, &out) && start(&call, in, out, MAY_BE_INPUT) &&
        is_color(&call))
        UNLOCKED({
            copy_input(&call);
            (is_to_hsv ? call.colors->to_hsv : call.colors->from_hsv)(THREE_PLANES(call.out),
                                                                      call.area);
        });
    return finish(&call, Py_None);
}

FL_PY_FUNCTION(pixels_to_hsv) {
    return convert(args, true);
}

FL_PY_FUNCTION(pixels_from_hsv) {
    return convert(args, false);
}

FL_PY_FUNCTION(pixels_shift_hue) {
    PyObject *in, *out;
    uint8_t shift;
    pixel_call call = {0};
    if (PyArg_ParseTuple(args, "OOB", &in, &out, &shift) && start(&call, in, out, MAY_BE_INPUT) &&
        is_color(&call))
        UNLOCKED({
            copy_input(&call);
            call.colors->shift_hue(THREE_PLANES(call.out), call.area, shift);
        });
    return finish(&call, Py_None);
}

FL_PY_FUNCTION(pixels_turn_hue) {
    PyObject *in, *out;
    float turn;
    pixel_call call = {0};
    if (PyArg_ParseTuple(args, "OOf", &in, &out, &turn) && start(&call, in, out, MAY_BE_INPUT) &&
        is_color(&call) && require(fabsf(turn) <= 0.5F, "a turn is from -0.5 to 0.5"))
        UNLOCKED({
            copy_input(&call);
            call.colors->turn_hue(THREE_PLANES(call.out), call.area, turn);
        });
    return finish(&call, Py_None);
}

static void blend_planes(const pixel_call *call, fl_planes base, uint8_t level, float factor) {
    copy_input(call);
    for (int32_t c = 0; c < call->in.channels; c++) {
        uint8_t *plane = fl_planes_at(call->out, c);
        if (base.levels)
            call->colors->blend(plane, fl_planes_at(base, c % base.channels), call->area, factor);
        else
            call->colors->blend_flat(plane, level, call->area, factor);
    }
}

FL_PY_FUNCTION(pixels_blend) {
    PyObject *given, *in, *out;
    double factor;
    fl_planes base = {0};
    uint8_t level = 0;
    pixel_call call = {0};
    if (!PyArg_ParseTuple(args, "OOOd", &given, &in, &out, &factor) ||
        !start(&call, in, out, MAY_BE_INPUT))
        return finish(&call, NULL);
    bool has_base = PyLong_Check(given)
                        ? PyArg_Parse(given, "b", &level)
                        : hold_planes(&call, given, 0, &base) &&
                              has_shape(base, base.channels == 1 ? 1 : call.in.channels,
                                        call.in.height, call.in.width) &&
                              require(is_apart(base, call.out), "the output overlaps the base");
    if (!has_base || !(fabs(factor) <= FL_MAX_BLEND_FACTOR))
        return finish(&call, Py_False);
    UNLOCKED(blend_planes(&call, base, level, (float)factor));
    return finish(&call, Py_True);
}

FL_PY_FUNCTION_OF(pixels_sum, in) {
    uint64_t total = 0;
    pixel_call call = {0};
    if (start_reading(&call, in))
        UNLOCKED(total = call.colors->sum(call.in.levels, size_of(call.in)));
    finish(&call, NULL);
    return PyErr_Occurred() ? NULL : PyLong_FromUnsignedLongLong(total);
}

FL_PY_FUNCTION_OF(pixels_histogram, in) {
    uint32_t counts[FL_MAX_CHANNELS][256] = {{0}};
    pixel_call call = {0};
    if (!start_reading(&call, in))
        return finish(&call, NULL);
    UNLOCKED({
        for (int32_t c = 0; c < call.in.channels; c++)
            fl_count_levels(fl_planes_at(call.in, c), call.area, counts[c]);
    });
    finish(&call, NULL);
    PyObject *list = PyList_New(0);
    for (int32_t i = 0; list && i < 256 * call.in.channels; i++)
        list = fl_py_append(list, PyLong_FromUnsignedLong(counts[i / 256][i % 256]));
    return list;
}

FL_PY_FUNCTION(pixels_point) {
    PyObject *in, *out, *given;
    pixel_call call = {0};
    if (!PyArg_ParseTuple(args, "OOO", &in, &out, &given) || !start(&call, in, out, MAY_BE_INPUT))
        return finish(&call, NULL);
    const Py_buffer *table = hold(&call, given, "B", 0);
    if (table && require(table->len == 256 || table->len == (Py_ssize_t)256 * call.in.channels,
                         "a table has 256 levels, for all channels or for each"))
        UNLOCKED({
            for (int32_t c = 0; c < call.in.channels; c++)
                fl_look_up(fl_planes_at(call.in, c), call.area,
                           (const uint8_t *)table->buf + (Py_ssize_t)256 * c % table->len,
                           fl_planes_at(call.out, c));
        });
    return finish(&call, Py_None);
}

/* ---- Filters ---- */

FL_PY_FUNCTION(pixels_smooth) {
    PyObject *in, *out;
    pixel_call call = {0};
    if (PyArg_ParseTuple(args, "OO", &in, &out) && start(&call, in, out, SAME_SHAPE))
        UNLOCKED(fl_smooth_planes(call.isa, call.in, call.out.levels));
    return finish(&call, Py_None);
}

static PyObject *blur(PyObject *args, bool is_gaussian) {
    PyObject *in, *out;
    float radii[2];
    pixel_call call = {0};
    if (!PyArg_ParseTuple(args, "OOff", &in, &out, radii, radii + 1) ||
        !start(&call, in, out, SAME_SHAPE))
        return finish(&call, NULL);
    for (size_t i = 0; i < 2; i++) {
        radii[i] = is_gaussian ? fl_gaussian_box_radius(radii[i]) : radii[i];
        if (!(radii[i] >= 0 && radii[i] <= FL_MAX_BOX_RADIUS))
            return finish(&call, Py_False);
    }
    bool had_memory;
    UNLOCKED(had_memory =
                 fl_box_blur(call.isa, call.in, radii[0], radii[1],
                             is_gaussian ? FL_GAUSSIAN_PASSES : 1, call.out.levels, &call.arena));
    return finish_done(&call, had_memory);
}

FL_PY_FUNCTION(pixels_box_blur) {
    return blur(args, false);
}

FL_PY_FUNCTION(pixels_gaussian_blur) {
    return blur(args, true);
}

static bool hold_taps(pixel_call *call, PyObject *object, int32_t size, fl_taps *out) {
    const Py_buffer *view = hold(call, object, "f", 0);
    if (!view || !require(view->ndim == 1 && view->shape[0] % 2 == 1,
                          "a kernel is a row of an odd number of weights"))
        return false;
    *out = (fl_taps){view->buf, (int32_t)FL_MIN(view->shape[0] / 2, INT32_MAX)};
    return fl_taps_fit(*out, size);
}

FL_PY_FUNCTION(pixels_convolve) {
    PyObject *in, *out, *across, *down;
    fl_taps columns, rows;
    pixel_call call = {0};
    if (!PyArg_ParseTuple(args, "OOOO", &in, &out, &across, &down) ||
        !start(&call, in, out, SAME_SHAPE) || !hold_taps(&call, across, call.in.width, &columns) ||
        !hold_taps(&call, down, call.in.height, &rows))
        return finish(&call, Py_False);
    bool had_memory;
    UNLOCKED(had_memory =
                 fl_convolve(call.isa, call.in, columns, rows, call.out.levels, &call.arena));
    return finish_done(&call, had_memory);
}
