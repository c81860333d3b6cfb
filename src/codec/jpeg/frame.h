/* What the headers of a baseline JPEG say. */
#ifndef FL_CODEC_JPEG_FRAME_H
#define FL_CODEC_JPEG_FRAME_H

#include "base/arena.h"
#include "kernels/jpeg.h"

#define FL_JPEG_COMPONENTS 3
#define FL_JPEG_MAX_CODE_BITS 16

/* A Huffman table, checked to be a prefix code with no code of all ones. */
typedef struct fl_jpeg_code {
    const uint8_t *counts;  /* of the codes of 1 to 16 bits; NULL if the table is not defined */
    const uint8_t *symbols; /* in the order of their codes */
    bool is_dc;
} fl_jpeg_code;

typedef struct fl_jpeg_component {
    _Alignas(32) int16_t quant[64]; /* in the order of fl_jpeg_slot() */
    fl_jpeg_code dc, ac;
} fl_jpeg_component;

typedef struct fl_jpeg_frame {
    fl_jpeg_component components[FL_JPEG_COMPONENTS];
    int32_t component_count;
    int32_t width, height;
    uint32_t luma_across, luma_down; /* blocks in an MCU, 1 or 2; each chroma has a single one */
    uint32_t phases;                 /* all the blocks in an MCU */
    uint8_t component_of[FL_JPEG_PHASES];
    uint32_t mcus_across, mcu_count;
    uint32_t interval_mcus; /* between restart markers, or mcu_count if there are none */
    fl_bytes file;
    fl_bytes scan; /* from the first entropy-coded byte to the end of the file */
} fl_jpeg_frame;

/* The slot in a block of each place in the zigzag order. */
extern const uint8_t fl_jpeg_zigzag_slots[64];

/* False unless the headers are faultless and describe a file that this decoder handles. */
bool fl_jpeg_read_frame(fl_jpeg_frame *frame, fl_bytes file);

#endif
