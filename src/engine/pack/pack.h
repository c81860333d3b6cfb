/* fl_write_shards(), with the facts that a command reports. */
#ifndef FL_ENGINE_PACK_PACK_H
#define FL_ENGINE_PACK_PACK_H

#include "data/sample.h"
#include "data/strings.h"

typedef struct fl_pack_summary {
    int64_t samples, shards;
    uint64_t size_bytes;
    fl_string_set image_fields; /* on failure too, it needs fl_string_set_free() */
} fl_pack_summary;

fl_status fl_pack_shards(const fl_dataset *data, const char *folder, const fl_pack_options *options,
                         fl_pack_summary *summary, fl_error *err);

/* Turns a sample into the text "field" and the bytes "image", "cls", "path.txt" and "json", of
 * which the last three may be empty. */
fl_status fl_pack_members(const fl_pack_options *options, fl_sample *sample, fl_error *err);

#endif
