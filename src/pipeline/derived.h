/* Derived sources, whose samples are made of another plan's: none, one or several of each, or one
 * of several.
 *
 * A derived stream has the shards of the stream that it is made of, and records of its own, so it
 * is shuffled, mixed, shared among ranks and resumed like any other. engine/stream/derived_reader.h
 * reads it. */
#ifndef FL_PIPELINE_DERIVED_H
#define FL_PIPELINE_DERIVED_H

#include "pipeline/dataset.h"
#include "pipeline/derived_table.h"

/* A zeroed struct of `size_bytes` that starts with an fl_derived_table, with the schema that `op`
 * makes of the plan's. It needs fl_table_release() even after a failure. */
fl_status fl_derived_table_create(const fl_table_ops *ops, size_t size_bytes, const fl_plan *inner,
                                  fl_op *op, fl_derived_table **out, fl_error *err);
/* As fl_table_ops.close. */
void fl_derived_table_close(fl_table *table);
/* Takes over a table, and puts it in the place of a plan's source and operations. */
fl_status fl_plan_replace(fl_plan *plan, fl_table *table, fl_error *err);

/* ---- Streams ---- */

/* A record of the stream at the bottom, and what has come of it. */
typedef struct fl_derived_input {
    fl_record *record;
    fl_record_place before;
    fl_record *outputs; /* in order, as in pipeline/sample_record.h */
    int64_t filtered;
} fl_derived_input;

/* A sample in the making, with a `random_key` of its own. */
typedef struct fl_draft {
    fl_sample sample;
    fl_derived_input *input;
    const fl_error *failure; /* or NULL */
    bool is_dropped;
} fl_draft;

typedef struct fl_drafts {
    fl_draft *items;
    size_t count, capacity;
    fl_arena arena; /* of all the samples */
    fl_meter *meter;
    int64_t cycle;
} fl_drafts;

static inline bool fl_draft_is_live(const fl_draft *draft) {
    return !draft->failure && !draft->is_dropped;
}

/* Notes how work on a draft has ended. It fails only if the reading cannot go on. */
fl_status fl_draft_conclude(fl_draft *draft, fl_status status, const fl_error *error,
                            fl_error *err);

typedef struct fl_derivation {
    /* What the operation does to the drafts, which stay in the order of their inputs. The results
     * may not depend on which drafts come together. */
    fl_status (*derive)(const fl_op *op, fl_drafts *drafts, fl_error *err);
    /* Only where the drafts are documents, and the records are the rows that pipeline/stream_pack.h
     * makes of them: as fl_stream_ops.parse. */
    fl_status (*parse_row)(const fl_table *table, size_t shard, fl_record_place place,
                           fl_bytes record, fl_sample *sample, fl_error *err);
} fl_derivation;

typedef struct fl_derived_stream {
    fl_derived_table derived;
    const fl_derivation *how;
    fl_stream_ops stream_ops;
    fl_table_ops ops;
} fl_derived_stream;

/* NULL for any other source. */
static inline const fl_derived_stream *fl_as_derived_stream(const fl_table *table) {
    return fl_is_derived_stream(table) ? (const fl_derived_stream *)table : NULL;
}

/* Derives a stream from each source of `data`. The operation's `fingerprint` stands for all that
 * decides its results, and saved states hold it. */
fl_status fl_dataset_derive_stream(const fl_dataset *data, fl_op *op, const fl_derivation *how,
                                   fl_dataset **out, fl_error *err);
/* Puts the tokens of the texts in `field` in their place. Saved states hold the tokenizer's
 * `identity`. It takes over its `user`, even if it fails. */
fl_status fl_dataset_tokenize_stream(const fl_dataset *data, const char *field, const char *into,
                                     const fl_tokenizer *tokenizer, void (*release)(void *user),
                                     fl_dataset **out, fl_error *err);
/* Gives the inputs their outputs, for a plan whose table is a derived stream. `scratch_bytes` is
 * the memory that it took. Any thread. */
fl_status fl_derive_records(const fl_plan *plan, fl_derived_input *inputs, size_t count,
                            int64_t cycle, fl_meter *meter, size_t *scratch_bytes, fl_error *err);

#endif
