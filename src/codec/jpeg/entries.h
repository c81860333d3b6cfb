/* Entry points: places in a scan from which decoding can start. */
#ifndef FL_CODEC_JPEG_ENTRIES_H
#define FL_CODEC_JPEG_ENTRIES_H

#include "base/hash.h"
#include "codec/jpeg/frame.h"

#define FL_JPEG_ENTRIES_VERSION 1

/* The state before an MCU. */
typedef struct fl_jpeg_entry {
    uint32_t bit;
    uint16_t dc[FL_JPEG_COMPONENTS]; /* the predictors, modulo 2^16 as libjpeg's coefficients are */
} fl_jpeg_entry;

/* Item i stands before MCU i * spacing_mcus, for every such MCU that the frame has. */
typedef struct fl_jpeg_entries {
    const fl_jpeg_entry *items;
    uint32_t spacing_mcus;
} fl_jpeg_entries;

fl_hash128 fl_jpeg_entries_key(const fl_jpeg_frame *frame);

/* Makes the record to store from an entry for every MCU. It keeps as many as fit, with the store's
 * overhead, in 5% of the file's size. False if too few fit to save any time, or memory ran out. */
bool fl_jpeg_pack_entries(const fl_jpeg_frame *frame, const fl_jpeg_entry *every_mcu,
                          fl_arena *arena, fl_bytes *record);

/* Takes any bytes. False unless they give this frame's number of entries, in order and inside the
 * scan. Whether they are the right ones shows only as they are used. */
bool fl_jpeg_unpack_entries(const fl_jpeg_frame *frame, fl_bytes record, fl_arena *arena,
                            fl_jpeg_entries *entries);

/* A record's entries as they are stored, which entries.c describes. */
typedef struct fl_jpeg_packed_entries {
    uint32_t spacing_mcus;
    uint8_t widths[1 + FL_JPEG_COMPONENTS];
    int16_t least[FL_JPEG_COMPONENTS];
    fl_bytes bits;
} fl_jpeg_packed_entries;

/* Takes any bytes. False unless they have this frame's number of entries. */
bool fl_jpeg_open_record(const fl_jpeg_frame *frame, fl_bytes record, fl_jpeg_packed_entries *out);

#endif
