/* Packing a stream as it is read: a shard's documents lie end to end, and are cut wherever a row is
 * full. */
#ifndef FL_PIPELINE_STREAM_PACK_H
#define FL_PIPELINE_STREAM_PACK_H

#include "pipeline/dataset.h"
#include "sources/text/packed_row.h"

/* `are_named` says that the user chose the carried fields. */
fl_status fl_dataset_pack_stream(const fl_dataset *data, const fl_packing *packing, bool are_named,
                                 fl_dataset **out, fl_error *err);

/* Makes such a stream's records of the documents that it derives. One thread at a time. */
typedef struct fl_row_builder fl_row_builder;

/* For the stream's operation. NULL if memory ran out. */
fl_row_builder *fl_row_builder_create(const fl_op *op);
/* Takes NULL. */
void fl_row_builder_free(fl_row_builder *self);

/* Its tokens, of which there is at least one. */
int64_t fl_document_length(const fl_row_builder *self, const fl_record *document);
/* Adds the *count tokens from `start` on that fit. */
fl_status fl_row_builder_add(fl_row_builder *self, const fl_record *document, int64_t start,
                             int64_t *count, fl_error *err);
int64_t fl_row_builder_length(const fl_row_builder *self);
bool fl_row_builder_is_full(const fl_row_builder *self);
/* Gives the row, and starts the next. NULL if memory ran out. */
fl_record *fl_row_builder_finish(fl_row_builder *self);

#endif
