#include "codec/libjpeg_memory.h"

#include <jerror.h>
#include <string.h>

/* libjpeg-turbo's SIMD loops need aligned rows, and run on to the end of a whole vector. */
#define ALIGN_BYTES FL_CACHE_LINE

/* The coefficients of one component. libjpeg leaves this type to its memory manager. */
struct jvirt_barray_control {
    JBLOCKARRAY rows;
    JDIMENSION row_count, blocks_per_row;
    JDIMENSION cleared_rows;
};

static void *allocate_items(j_common_ptr info, size_t count, size_t item_bytes) {
    const fl_libjpeg_memory *memory = (const fl_libjpeg_memory *)info->mem;
    void *block = fl_arena_alloc(memory->arena, count, fl_round_up(item_bytes, ALIGN_BYTES));
    if (!block)
        ERREXIT1(info, JERR_OUT_OF_MEMORY, 0);
    return block;
}

static void *allocate(j_common_ptr info, int pool, size_t size_bytes) {
    (void)pool;
    return allocate_items(info, 1, size_bytes);
}

static JSAMPARRAY allocate_samples(j_common_ptr info, int pool, JDIMENSION width,
                                   JDIMENSION row_count) {
    size_t stride_bytes = fl_round_up(width, ALIGN_BYTES);
    JSAMPARRAY rows = (JSAMPARRAY)allocate(info, pool, row_count * sizeof *rows);
    JSAMPLE *samples = allocate_items(info, row_count, stride_bytes);
    for (size_t y = 0; y < row_count; y++)
        rows[y] = samples + y * stride_bytes;
    return rows;
}

static JBLOCKARRAY allocate_blocks(j_common_ptr info, int pool, JDIMENSION blocks_per_row,
                                   JDIMENSION row_count) {
    JBLOCKARRAY rows = (JBLOCKARRAY)allocate(info, pool, row_count * sizeof(JBLOCKROW));
    JBLOCKROW blocks = allocate_items(info, row_count, blocks_per_row * sizeof(JBLOCK));
    for (size_t y = 0; y < row_count; y++)
        rows[y] = blocks + y * blocks_per_row;
    return rows;
}

static jvirt_barray_ptr request_coefficients(j_common_ptr info, int pool, boolean is_cleared,
                                             JDIMENSION blocks_per_row, JDIMENSION row_count,
                                             JDIMENSION most_rows_at_once) {
    (void)is_cleared, (void)most_rows_at_once;
    jvirt_barray_ptr array = allocate(info, pool, sizeof *array);
    *array = (struct jvirt_barray_control){allocate_blocks(info, pool, blocks_per_row, row_count),
                                           row_count, blocks_per_row, 0};
    return array;
}

/* Rows are cleared on first use, so that a header with no data behind it touches no memory. */
static JBLOCKARRAY access_coefficients(j_common_ptr info, jvirt_barray_ptr array,
                                       JDIMENSION first_row, JDIMENSION row_count,
                                       boolean is_written) {
    (void)is_written;
    if (first_row + row_count > array->row_count)
        ERREXIT(info, JERR_BAD_VIRTUAL_ACCESS);
    for (; array->cleared_rows < first_row + row_count; array->cleared_rows++)
        memset(array->rows[array->cleared_rows], 0, array->blocks_per_row * sizeof(JBLOCK));
    return array->rows + first_row;
}

static void realize_arrays(j_common_ptr info) {
    (void)info;
}

static void free_pool(j_common_ptr info, int pool) {
    (void)info, (void)pool;
}

/* The stock manager still owns what jpeg_create_decompress() allocated. */
static void self_destruct(j_common_ptr info) {
    info->mem = ((fl_libjpeg_memory *)info->mem)->stock;
    info->mem->self_destruct(info);
}

void fl_libjpeg_use_arena(j_decompress_ptr info, fl_libjpeg_memory *memory, fl_arena *arena) {
    /* Virtual sample arrays are left out: only colour quantization asks for them. */
    memory->methods = (struct jpeg_memory_mgr){
        .alloc_small = allocate,
        .alloc_large = allocate,
        .alloc_sarray = allocate_samples,
        .alloc_barray = allocate_blocks,
        .request_virt_barray = request_coefficients,
        .realize_virt_arrays = realize_arrays,
        .access_virt_barray = access_coefficients,
        .free_pool = free_pool,
        .self_destruct = self_destruct,
        .max_alloc_chunk = info->mem->max_alloc_chunk,
    };
    memory->stock = info->mem;
    memory->arena = arena;
    info->mem = &memory->methods;
}
