/* Tokens that are made of a table's rows once, and kept in the cache. */
#ifndef FL_PIPELINE_STORED_TOKENS_H
#define FL_PIPELINE_STORED_TOKENS_H

#include "pipeline/dataset.h"
#include "sources/text/packed_row.h"
#include "sources/text/tokens.h"

/* What pack carries, and what it checks. */
#define FL_MAX_TOKENIZING_INPUTS (FL_MAX_PACKED_FIELDS + 3 + FL_LOSS_FIELD_COUNT)

typedef struct fl_tokenizing {
    const char *name;      /* of the call */
    fl_names inputs;       /* the fields that the tokens are made of */
    size_t optional_count; /* the last inputs, which a row may lack */
    fl_names outputs;
    /* `encode` adds each output of each row in turn. It gets the text of the one input, or unless
     * it `takes_text`, a struct of the inputs, and then its ids are int32. */
    const fl_tokenizer *tokenizer;
    bool takes_text;
    fl_progress *progress; /* or NULL */
} fl_tokenizing;

/* The tokens of the rows that the dataset has of one plan. The caller releases *out. */
fl_status fl_plan_store_tokens(const fl_dataset *data, const fl_plan *plan,
                               const fl_tokenizing *how, fl_table **out, fl_error *err);
/* The same for fields that are tokens already, so that they can be packed. It leaves out the
 * padding that an "attention_mask" shows. */
fl_status fl_plan_copy_tokens(const fl_dataset *data, const fl_plan *plan,
                              const fl_packing *packing, fl_table **out, fl_error *err);
/* Puts the outputs in place of the inputs. */
fl_status fl_dataset_store_tokens(const fl_dataset *data, const fl_tokenizing *how,
                                  fl_dataset **out, fl_error *err);
/* The same for conversations, which become "input_ids" and "labels". The tokenizer leaves one empty
 * if it has cut off all its labels, and that row is dropped. */
fl_status fl_dataset_apply_chat_template(const fl_dataset *data, const char *field,
                                         const fl_tokenizer *tokenizer, fl_progress *progress,
                                         fl_dataset **out, fl_error *err);

/* A field as UTF-8. That may be JSON, as a key of JSON Lines is that some lines lack. */
fl_status fl_read_text_field(const char *name, fl_field field, fl_arena *arena, fl_value *out,
                             fl_error *err);

/* The documents that a field still comes straight from, and its index among their fields; or NULL.
 */
const fl_documents *fl_plan_find_tokens(const fl_plan *plan, const char *field, size_t *index);
/* Marks an error as that of a row, with its file and its place there. */
void fl_dataset_blame_row(const fl_dataset *data, int64_t row, fl_error *err);

#endif
