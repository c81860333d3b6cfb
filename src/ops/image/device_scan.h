/* The part of a JPEG's scan that a job carries: its bytes as they are in the file, from the
 * window's first row to its last, and their entry points as they are in the record. The device
 * unstuffs the one and unpacks the other, so the host only finds where things start. */
#ifndef FL_OPS_IMAGE_DEVICE_SCAN_H
#define FL_OPS_IMAGE_DEVICE_SCAN_H

#include "codec/jpeg/decoder.h"
#include "kernels/cuda/layout.h"

typedef struct fl_device_scan {
    const fl_jpeg_frame *frame;
    fl_jpeg_packed_entries entries; /* with 8 bytes of slack */
    fl_bytes entry_bytes;           /* the window's part of those */
    uint32_t *row_bits, *starts;
    size_t first_chunk;
} fl_device_scan;

/* Looks the entry points up in `store`, which may be NULL, or else checks the scan to find them. */
fl_jpeg_visit fl_device_scan_open(fl_device_scan *scan, const fl_jpeg *jpeg, fl_keyed *store,
                                  fl_arena *arena);
/* Sets job->scan for job->window, and adds its parts to a job of *size_bytes. False if memory ran
 * out, or if the entry points lie outside the scan. */
bool fl_device_scan_plan(fl_device_scan *scan, fl_cuda_job *job, size_t *size_bytes,
                         fl_arena *arena);
void fl_device_scan_write(const fl_device_scan *scan, const fl_cuda_job *job, uint8_t *out);

#endif
