/* Operations on sequences of tokens. */
#ifndef FL_OPS_TEXT_TOKEN_FIELDS_H
#define FL_OPS_TEXT_TOKEN_FIELDS_H

#include "ops/op.h"
#include "sources/text/packed_row.h"
#include "sources/text/tokens.h"

/* Whether it is a vector of integers. */
bool fl_is_tokens(const fl_value *type);
/* The same, or of bools, as a mask may be. */
bool fl_is_per_token(const fl_value *type);
/* The names of the first `capacity` ragged fields of tokens. The result counts all of them. */
size_t fl_list_token_fields(const fl_schema *schema, const char **names, size_t capacity);
/* Refuses a named field that is absent, or is no tokens. */
fl_status fl_check_token_fields(const fl_schema *schema, const fl_names *names, fl_error *err);
fl_status fl_fail_not_tokens(const char *name, const fl_value *type, fl_error *err);
/* Each sample's value. The rows of a stacked field are copied to scratch memory. */
fl_status fl_batch_items(const fl_batch_field *field, fl_batch_call *call, const fl_value **out,
                         fl_error *err);

/* Whether packing carries such a field along with the tokens, unless it is told otherwise. */
bool fl_may_be_aligned(const char *name, const fl_value *type);
/* Carries all those, after the tokens. */
fl_status fl_packing_carry_aligned(fl_packing *packing, const fl_schema *schema, fl_error *err);
/* Carries `fields`. None stands for "input_ids" and what may be aligned with it, or else for the
 * only ragged field of tokens. */
fl_status fl_packing_choose(fl_packing *packing, const fl_schema *schema, const fl_names *fields,
                            fl_error *err);

/* As fl_dataset_tokenize(), for a tokenizer that has been checked. */
fl_status fl_op_of_tokenizer(const char *field, const char *into, const fl_tokenizer *tokenizer,
                             void (*release)(void *user), fl_op **out, fl_error *err);
/* Gives a sample its row of `store`, a table of documents that it takes over, and drops `inputs`
 * without a look at them. */
fl_status fl_op_of_stored_tokens(const char *name, const fl_names *inputs, fl_table *store,
                                 fl_op **out, fl_error *err);
/* That table, or NULL for another operation. */
const fl_documents *fl_op_stored_tokens(const fl_op *op);

#endif
