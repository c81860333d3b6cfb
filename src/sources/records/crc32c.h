/* CRC-32C (Castagnoli). Any thread. */
#ifndef FL_SOURCES_RECORDS_CRC32C_H
#define FL_SOURCES_RECORDS_CRC32C_H

#include "base/memory.h"

/* With the CPU's instruction, where it has one. */
uint32_t fl_crc32c(fl_bytes bytes);
uint32_t fl_crc32c_scalar(fl_bytes bytes);

#endif
