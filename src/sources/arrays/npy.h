/* NumPy's .npy format, versions 1 to 3:
 *
 *     "\x93NUMPY", major version (u8), minor version (u8),
 *     the header's length (little-endian: u16 in version 1, else u32),
 *     the header, a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
 *     the items.
 *
 * Writers pad the header so that the items are aligned, but nothing obliges them to. */
#ifndef FL_SOURCES_ARRAYS_NPY_H
#define FL_SOURCES_ARRAYS_NPY_H

#include "base/memory.h"
#include "data/value.h"

/* Describes the array in a file of `file_bytes`, whose first bytes, `head`, must hold the header.
 * *out points just past that header. The items may be unaligned, and other bytes may follow them.
 * The message does not name the file. */
fl_status fl_npy_parse(fl_bytes head, uint64_t file_bytes, fl_value *out, fl_error *err);

#endif
