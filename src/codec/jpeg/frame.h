/* What the headers of a JPEG say. */
#ifndef FL_CODEC_JPEG_FRAME_H
#define FL_CODEC_JPEG_FRAME_H

#include "base/arena.h"
#include "kernels/jpeg.h"

#define FL_JPEG_COMPONENTS 3
#define FL_JPEG_MAX_CODE_BITS 16
#define FL_JPEG_TABLE_IDS 4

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

/* False unless the headers are faultless and describe a baseline file that we handle. */
bool fl_jpeg_read_frame(fl_jpeg_frame *frame, fl_bytes file);

/* What the segments so far have defined. In a file of several scans, it changes between them. */
typedef struct fl_jpeg_headers {
    const uint8_t *quant[FL_JPEG_TABLE_IDS];  /* each at the byte that gives its precision */
    fl_jpeg_code codes[2][FL_JPEG_TABLE_IDS]; /* DC, then AC */
    const uint8_t *components;                /* id, sampling and quantisation table of each */
    fl_bytes scan_header;                     /* the latest, not checked */
    uint32_t interval_mcus;
    bool is_progressive, has_jfif, has_adobe;
    uint8_t adobe_transform;
} fl_jpeg_headers;

/* The parts of fl_jpeg_read_frame(), for a file of several scans. The first fills in all of the
 * frame but its components. The second reads on from the marker that ends a scan. */
bool fl_jpeg_read_to_first_scan(fl_jpeg_frame *frame, fl_jpeg_headers *seen, fl_bytes file);
bool fl_jpeg_read_to_scan(fl_jpeg_frame *frame, fl_jpeg_headers *seen, fl_bytes rest);
bool fl_jpeg_take_quant(fl_jpeg_frame *frame, const fl_jpeg_headers *seen, size_t component);

#endif
