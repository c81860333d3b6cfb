#include "ops/image/device_scan.h"

#include "kernels/cuda/batch.h"

enum {
    SLACK_BYTES = sizeof(uint64_t),
    CHUNK_BYTES = FL_CUDA_CHUNK_BYTES,
    MOST_BLOCK_BITS = 64 * 31,
};

/* ---- Entry points ---- */

static size_t entry_count(const fl_jpeg_frame *frame, uint32_t spacing_mcus) {
    return (frame->mcu_count - 1) / spacing_mcus + 1;
}

static size_t entry_bits(const fl_jpeg_packed_entries *entries) {
    const uint8_t *widths = entries->widths;
    return (size_t)widths[0] + widths[1] + widths[2] + widths[3];
}

static bool load_entries(fl_device_scan *scan, fl_keyed *store, fl_arena *arena) {
    fl_bytes record, *bits = &scan->entries.bits;
    if (!store || !fl_keyed_get(store, fl_jpeg_entries_key(scan->frame), arena, &record) ||
        !fl_jpeg_open_record(scan->frame, record, &scan->entries))
        return false;
    uint8_t *copy = fl_arena_alloc(arena, bits->size + SLACK_BYTES, 1);
    if (!copy)
        return false;
    memset(copy + bits->size, 0, SLACK_BYTES);
    bits->data = memcpy(copy, bits->data, bits->size);
    return true;
}

/* As in a record, but with fields that are wide enough for anything. */
static bool widen_entries(fl_device_scan *scan, fl_jpeg_entries found, fl_arena *arena) {
    size_t count = entry_count(scan->frame, found.spacing_mcus);
    size_t item_bytes = sizeof found.items->bit + sizeof found.items->dc;
    uint8_t *out = fl_arena_alloc(arena, count, item_bytes);
    if (!out)
        return false;
    scan->entries = (fl_jpeg_packed_entries){.spacing_mcus = found.spacing_mcus,
                                             .widths = {32, 16, 16, 16},
                                             .bits = {out, (count - 1) * item_bytes}};
    for (size_t i = 1; i < count; i++, out += item_bytes) {
        uint32_t distance = found.items[i].bit - found.items[i - 1].bit;
        memcpy(out, &distance, sizeof distance);
        memcpy(out + sizeof distance, found.items[i].dc, sizeof found.items->dc);
    }
    memset(out, 0, item_bytes);
    return true;
}

fl_jpeg_visit fl_device_scan_open(fl_device_scan *scan, const fl_jpeg *jpeg, fl_keyed *store,
                                  fl_arena *arena) {
    scan->frame = jpeg->frame;
    if (load_entries(scan, store, arena))
        return FL_JPEG_LATER_VISIT;
    fl_jpeg_entries found;
    fl_jpeg_visit visit = fl_jpeg_check(jpeg, store, arena, &found);
    return visit != FL_JPEG_DECLINED && widen_entries(scan, found, arena) ? visit
                                                                          : FL_JPEG_DECLINED;
}

/* The bits of the stream from one entry to a later one. */
static uint64_t distance_between(const fl_jpeg_packed_entries *entries, size_t from, size_t to) {
    uint64_t total = 0, mask = (UINT64_C(1) << entries->widths[0]) - 1;
    size_t step = entry_bits(entries);
    for (size_t bit = from * step; bit < to * step; bit += step) {
        uint64_t word;
        memcpy(&word, entries->bits.data + bit / 8, sizeof word);
        total += word >> bit % 8 & mask;
    }
    return total;
}

/* Finds where each row starts in the stream, and returns a bit by which the last has ended. */
static uint64_t plan_rows(fl_device_scan *scan, fl_cuda_job *job) {
    const fl_cuda_window *window = &job->window;
    const fl_jpeg_packed_entries *entries = &scan->entries;
    uint32_t spacing = entries->spacing_mcus, mcu = 0;
    uint64_t bit = 0;
    size_t entry = 0;
    for (uint32_t row = 0; row < window->rows; row++) {
        mcu = window->first_mcu + row * window->mcus_across;
        bit += distance_between(entries, entry, mcu / spacing);
        entry = mcu / spacing;
        scan->row_bits[row] = (uint32_t)bit;
    }
    size_t last = (mcu + window->columns - 1) / spacing, step = entry_bits(entries);
    size_t first_byte = (FL_MAX(window->first_mcu / spacing, 1) - 1) * step / 8;
    scan->entry_bytes =
        (fl_bytes){entries->bits.data + first_byte, (last * step + 7) / 8 - first_byte};
    job->scan.skipped_bits = (uint32_t)(8 * first_byte);
    if (last + 1 < entry_count(scan->frame, spacing))
        return bit + distance_between(entries, entry, last + 1);
    /* No entry tells where the scan ends, and anything may follow it. */
    uint64_t most_mcu_bits = window->phases * MOST_BLOCK_BITS + 7;
    return bit + distance_between(entries, entry, last) + spacing * most_mcu_bits;
}

/* ---- Bytes ---- */

typedef int8_t sixteen __attribute__((vector_size(16)));

static inline sixteen load(const uint8_t *at) {
    sixteen bytes;
    memcpy(&bytes, at, sizeof bytes);
    return bytes;
}

/* -1 for each byte that kernels/cuda/unstuff.h drops. It reads one more at each end. Where no
 * marker comes before the scan's end, those are the zeros after each 0xFF. */
static inline sixteen find_dropped(const uint8_t *at, bool has_markers) {
    sixteen is_after_ones = load(at - 1) == -1, is_ones = load(at) == -1;
    return has_markers ? (is_ones & (load(at + 1) != 0)) | (~is_ones & is_after_ones)
                       : is_after_ones;
}

static inline uint32_t count_dropped(const uint8_t *chunk, bool has_markers) {
    sixteen parts[4] = {{0}};
    for (const uint8_t *at = chunk; at < chunk + CHUNK_BYTES; at += sizeof parts) {
#pragma GCC unroll 4
        for (size_t i = 0; i < FL_COUNT(parts); i++)
            parts[i] -= find_dropped(at + i * sizeof *parts, has_markers);
    }
    /* Each byte has counted to 64 at most. */
    typedef uint64_t two __attribute__((vector_size(16)));
    two halves = (two)(parts[0] + parts[1] + parts[2] + parts[3]);
    uint64_t bytes = halves[0] + halves[1], low = UINT64_C(0x00FF00FF00FF00FF);
    return (uint32_t)(((bytes & low) + (bytes >> 8 & low)) * UINT64_C(0x0001000100010001) >> 48);
}

/* Finds where each chunk starts in the stream, as far as `end_byte`, and returns their number. */
static size_t place_chunks(const fl_device_scan *scan, uint64_t end_byte) {
    fl_bytes bytes = scan->frame->scan;
    bool has_markers = scan->frame->interval_mcus < scan->frame->mcu_count;
    uint32_t *starts = scan->starts;
    size_t count = 0;
    for (starts[0] = 0; starts[count] < end_byte && count * CHUNK_BYTES < bytes.size; count++) {
        const uint8_t *chunk = bytes.data + count * CHUNK_BYTES;
        uint32_t dropped = (count + 1) * CHUNK_BYTES >= bytes.size ? 0
                           : has_markers                           ? count_dropped(chunk, true)
                                                                   : count_dropped(chunk, false);
        starts[count + 1] = starts[count] + CHUNK_BYTES - dropped;
    }
    return count;
}

bool fl_device_scan_plan(fl_device_scan *scan, fl_cuda_job *job, size_t *size_bytes,
                         fl_arena *arena) {
    fl_cuda_scan *planned = &job->scan;
    size_t rows = job->window.rows;
    scan->row_bits = fl_arena_alloc(arena, rows, sizeof(uint32_t));
    scan->starts =
        fl_arena_alloc(arena, scan->frame->scan.size / CHUNK_BYTES + 2, sizeof(uint32_t));
    if (!scan->row_bits || !scan->starts)
        return false;
    uint64_t end_bit = plan_rows(scan, job);
    size_t end_chunk = end_bit < UINT32_MAX ? place_chunks(scan, end_bit / 8 + 1) : 0;
    scan->first_chunk = 0;
    while (scan->first_chunk < end_chunk &&
           scan->starts[scan->first_chunk + 1] <= scan->row_bits[0] / 8)
        scan->first_chunk++;
    size_t chunks = end_chunk - scan->first_chunk;

    memcpy(planned->widths, scan->entries.widths, sizeof planned->widths);
    memcpy(planned->least, scan->entries.least, sizeof planned->least);
    planned->chunks = (uint32_t)chunks;
    planned->row_bits_at = fl_cuda_add_part(size_bytes, rows * sizeof(uint32_t));
    planned->starts_at = fl_cuda_add_part(size_bytes, (chunks + 1) * sizeof(uint32_t));
    planned->entries_at = fl_cuda_add_part(size_bytes, scan->entry_bytes.size + SLACK_BYTES + 1);
    planned->bytes_at = fl_cuda_add_part(size_bytes, chunks * CHUNK_BYTES + 1);
    return chunks > 0;
}

/* The job is zeroed up to its bytes. They have the file's own byte before them and after them. */
void fl_device_scan_write(const fl_device_scan *scan, const fl_cuda_job *job, uint8_t *out) {
    const fl_cuda_scan *planned = &job->scan;
    const uint32_t *from = scan->starts + scan->first_chunk;
    uint32_t *row_bits = (void *)(out + planned->row_bits_at);
    uint32_t *starts = (void *)(out + planned->starts_at);
    for (size_t row = 0; row < job->window.rows; row++)
        row_bits[row] = scan->row_bits[row] - 8 * from[0];
    for (size_t chunk = 0; chunk <= planned->chunks; chunk++)
        starts[chunk] = from[chunk] - from[0];
    memcpy(out + planned->entries_at, scan->entry_bytes.data, scan->entry_bytes.size);

    fl_bytes bytes = scan->frame->scan;
    size_t first_byte = scan->first_chunk * CHUNK_BYTES;
    size_t room_bytes = (size_t)planned->chunks * CHUNK_BYTES + FL_CUDA_ALIGNMENT;
    size_t size_bytes = FL_MIN(room_bytes, bytes.size - first_byte);
    memcpy(out + planned->bytes_at - 1, bytes.data + first_byte - 1, size_bytes + 1);
    memset(out + planned->bytes_at + size_bytes, 0, room_bytes - size_bytes);
}
