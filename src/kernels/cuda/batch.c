#include "kernels/cuda/batch.h"

#include "base/hash.h"
#include "data/value.h"
#include "kernels/rows.h"

enum {
    PART_ALIGNMENT = 128,     /* a device's cache line */
    MOST_JOB_BYTES = 1 << 30, /* of scratch memory, so that the kernels can count in 32 bits */
    MOST_GRID_ROWS = 65535,
};

static uint32_t tiles_of_pixels(uint64_t width, uint64_t height) {
    return fl_cuda_tiles_along((uint32_t)width) * fl_cuda_tiles_along((uint32_t)height);
}

static uint32_t tiles_of_threads(uint32_t count) {
    return (count + FL_CUDA_THREADS - 1) / FL_CUDA_THREADS;
}

static uint32_t take(uint64_t *used_bytes, uint64_t size_bytes) {
    uint32_t start = (uint32_t)*used_bytes;
    *used_bytes += fl_round_up(size_bytes, PART_ALIGNMENT);
    return start;
}

bool fl_cuda_plan_job(fl_cuda_job *job) {
    job->tiles[FL_CUDA_KERNEL_second_pass] = tiles_of_pixels(job->width, job->height);
    if (job->pixels_at)
        return true;
    const fl_cuda_window *window = &job->window;
    uint64_t width = (uint64_t)job->across.input_size, height = (uint64_t)job->down.input_size;
    uint64_t half_width = job->is_down_first ? width : job->width;
    uint64_t half_height = job->is_down_first ? job->height : height;
    job->tiles[FL_CUDA_KERNEL_weigh] = tiles_of_threads(job->width + job->height);
    job->tiles[FL_CUDA_KERNEL_unstuff] = tiles_of_threads(32 * job->scan.chunks);
    job->tiles[FL_CUDA_KERNEL_decode] = tiles_of_threads(window->rows * window->row_spans);
    job->tiles[FL_CUDA_KERNEL_color] = tiles_of_pixels(width, height);
    job->tiles[FL_CUDA_KERNEL_first_pass] = tiles_of_pixels(half_width, half_height);

    uint64_t used_bytes = 0;
    take(&used_bytes, (uint64_t)window->rows * window->columns * window->phases * 64);
    job->scan.stream_at = take(&used_bytes, (uint64_t)job->scan.chunks * FL_CUDA_CHUNK_BYTES);
    job->rgb_at = take(&used_bytes, 4 * width * height);
    job->half_at = take(&used_bytes, 4 * half_width * half_height);
    job->across.weights_at = take(&used_bytes, 4 * (uint64_t)job->across.taps * job->width);
    job->down.weights_at = take(&used_bytes, 4 * (uint64_t)job->down.taps * job->height);
    job->scratch_bytes = (uint32_t)used_bytes;
    return used_bytes <= MOST_JOB_BYTES;
}

/* ---- Packing ---- */

fl_value fl_cuda_job_type(fl_bytes job) {
    fl_cuda_job head;
    memcpy(&head, job.data, sizeof head);
    const int64_t hwc[] = {head.height, head.width, 3}, chw[] = {3, head.height, head.width};
    return fl_array_value((fl_dtype)head.format.dtype, 3, head.format.is_planar ? chw : hwc, NULL);
}

size_t fl_cuda_count_alike(const fl_bytes *jobs, size_t count) {
    fl_value first = fl_cuda_job_type(jobs[0]);
    for (size_t i = 1; i < count; i++) {
        fl_value type = fl_cuda_job_type(jobs[i]);
        if (!fl_value_same_type(&type, &first))
            return i;
    }
    return count;
}

size_t fl_cuda_head_bytes(size_t count) {
    size_t lists_bytes = count * (sizeof(fl_cuda_image) + sizeof(fl_cuda_group));
    return fl_round_up(sizeof(fl_cuda_batch) + lists_bytes, FL_CUDA_ALIGNMENT);
}

size_t fl_cuda_batch_bytes(const fl_bytes *jobs, size_t count) {
    size_t size_bytes = fl_cuda_head_bytes(count);
    for (size_t i = 0; i < count; i++)
        size_bytes += jobs[i].size;
    return size_bytes;
}

static const fl_cuda_job *job_of(const fl_cuda_batch *batch, size_t index) {
    const fl_cuda_image *images = FL_CUDA_AT(fl_cuda_image, batch, sizeof *batch);
    return FL_CUDA_AT(fl_cuda_job, batch, images[index].job_at);
}

/* The CPU's own conversion makes the table, so the device needs no arithmetic for it. */
static void fill_items(fl_cuda_batch *batch) {
    fl_levels levels = {.dtype = (fl_dtype)batch->format.dtype};
    memcpy(levels.high, batch->format.high, sizeof batch->format.high);
    memcpy(levels.low, batch->format.low, sizeof batch->format.low);
    memcpy(levels.bias, batch->format.bias, sizeof batch->format.bias);
    for (int32_t c = 0; c < 3; c++) {
        for (int level = 0; level < 256; level++) {
            union {
                uint32_t bits;
                uint16_t half;
                float single;
            } item = {(uint32_t)level};
            if (levels.dtype != FL_UINT8)
                fl_convert_scalar(&levels, c, 1, &(uint8_t){(uint8_t)level}, 1, &item);
            memcpy(&batch->items[c][level], &item, sizeof item);
        }
    }
}

/* One large image must not give every small one a long row of blocks with nothing to do, so a row
 * has twice the mean of the tiles at most, and a block may take several. */
static void count_blocks(const fl_cuda_batch *batch, fl_cuda_group *group) {
    for (int kernel = 0; kernel < FL_CUDA_KERNELS; kernel++) {
        uint64_t most = 0, total = 0;
        for (size_t i = group->first; i < group->first + group->count; i++) {
            most = FL_MAX(most, job_of(batch, i)->tiles[kernel]);
            total += job_of(batch, i)->tiles[kernel];
        }
        group->blocks[kernel] = (uint32_t)FL_MIN(most, 2 * total / FL_MAX(group->count, 1) + 1);
    }
}

static void make_groups(fl_cuda_batch *batch, size_t scratch_bytes) {
    fl_cuda_image *images = (void *)(batch + 1);
    fl_cuda_group *groups = (void *)((uint8_t *)batch + batch->groups_at);
    for (uint32_t i = 0; i < batch->count;) {
        fl_cuda_group *group = &groups[batch->group_count++];
        uint64_t used_bytes = 0;
        group->first = i;
        do {
            images[i].scratch_at = used_bytes;
            used_bytes += job_of(batch, i++)->scratch_bytes;
        } while (i < batch->count && i - group->first < MOST_GRID_ROWS &&
                 used_bytes + job_of(batch, i)->scratch_bytes <= scratch_bytes);
        group->count = i - group->first;
        batch->scratch_bytes = FL_MAX(batch->scratch_bytes, used_bytes);
        count_blocks(batch, group);
    }
}

void fl_cuda_pack_in_place(const fl_bytes *jobs, size_t count, size_t scratch_bytes,
                           fl_cuda_batch *out) {
    memset(out, 0, fl_cuda_head_bytes(count));
    fl_cuda_image *images = (void *)(out + 1);
    for (size_t i = 0; i < count; i++) {
        images[i].job_at = (uint64_t)(jobs[i].data - (const uint8_t *)out);
        out->size_bytes = FL_MAX(out->size_bytes, images[i].job_at + jobs[i].size);
        out->jpeg_count += !job_of(out, i)->pixels_at;
    }
    const fl_cuda_job *first = job_of(out, 0);
    out->count = (uint32_t)count;
    out->groups_at = sizeof *out + count * sizeof *images;
    out->width = first->width;
    out->height = first->height;
    out->format = first->format;
    out->item_bytes = (uint32_t)fl_dtype_bytes((fl_dtype)first->format.dtype);
    out->image_bytes = fl_cuda_job_type(jobs[0]).size_bytes;
    fill_items(out);
    make_groups(out, scratch_bytes);
}

void fl_cuda_pack(fl_bytes *jobs, size_t count, size_t scratch_bytes, fl_cuda_batch *out) {
    uint8_t *end = (uint8_t *)out + fl_cuda_head_bytes(count);
    for (size_t i = 0; i < count; end += jobs[i++].size)
        jobs[i].data = memcpy(end, jobs[i].data, jobs[i].size);
    fl_cuda_pack_in_place(jobs, count, scratch_bytes, out);
}

/* ---- Launching ---- */

fl_status fl_cuda_launch_on_host(void *user, const fl_cuda_grid *grid, fl_error *err) {
    (void)err;
    uint64_t *seed = user;
    fl_cuda_run_on_host(grid, ++*seed);
    return FL_OK;
}

fl_status fl_cuda_launch_all(const fl_cuda_batch *batch, fl_cuda_launch memory,
                             fl_cuda_launcher *launcher, void *user, fl_error *err) {
    const fl_cuda_group *groups = FL_CUDA_AT(fl_cuda_group, batch, batch->groups_at);
    for (const fl_cuda_group *group = groups; group < groups + batch->group_count; group++) {
        fl_cuda_grid grid = {.images = group->count, .launch = memory};
        grid.launch.first = group->first;
        grid.launch.out += group->first * batch->image_bytes;
        for (; grid.kernel < FL_CUDA_KERNELS; grid.kernel++) {
            grid.blocks = group->blocks[grid.kernel];
            if (grid.blocks)
                FL_TRY(launcher(user, &grid, err));
        }
    }
    return FL_OK;
}

/* ---- Comparing ---- */

uint64_t fl_cuda_digest(const void *image, size_t size_bytes) {
    return fl_hash_bytes(0, image, size_bytes);
}

static uint64_t expected_digest(const fl_cuda_batch *batch, fl_cuda_launch launch) {
    const fl_cuda_job *job = job_of(batch, launch.first);
    if (job->has_digest)
        return job->digest;
    for (int kernel = 0; kernel < FL_CUDA_KERNELS; kernel++)
        fl_cuda_run_on_host(&(fl_cuda_grid){kernel, 1, 1, launch}, 0);
    return fl_cuda_digest(launch.out, batch->image_bytes);
}

fl_status fl_cuda_find_difference(const fl_cuda_batch *batch, const uint8_t *result, int64_t *index,
                                  fl_error *err) {
    size_t size_bytes = batch->scratch_bytes + batch->image_bytes;
    uint8_t *memory = fl_alloc_block(size_bytes);
    if (!memory)
        return fl_fail_memory(err);
    fl_cuda_launch launch = {(const uint8_t *)batch, memory, memory + batch->scratch_bytes, 0};
    *index = -1;
    for (; *index < 0 && launch.first < batch->count; launch.first++, result += batch->image_bytes)
        if (fl_cuda_digest(result, batch->image_bytes) != expected_digest(batch, launch))
            *index = launch.first;
    fl_free_block(memory, size_bytes);
    return FL_OK;
}
