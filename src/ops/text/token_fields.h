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
/* Adds to `count` names the sequences that have one length only by chance or by padding, as in the
 * first lines of JSON. Returns the new count. */
size_t fl_add_even_sequences(const fl_schema *schema, const char **names, size_t count,
                             size_t capacity);
/* Turns whole floats, or a JSON list of whole numbers and bools, into int64, and refuses whatever
 * else is not a value a token. */
fl_status fl_read_per_token(const char *name, fl_value *value, fl_arena *arena, fl_error *err);
/* An int64 copy of such a field, which must have a value for each of `count` tokens. */
fl_status fl_widen_aligned(const fl_member *field, int64_t count, fl_arena *arena, int64_t **out,
                           fl_error *err);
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

/* Carries the labels or masks that there are, unless it carries one already. */
fl_status fl_packing_carry_loss_fields(fl_packing *packing, const fl_schema *schema, fl_error *err);
/* Refuses a document's field that packing would lose: labels or a mask that it needs and does not
 * carry, or the bounds of several documents. `mask` shows the padding of the `count` tokens, or is
 * NULL. */
fl_status fl_packing_check_field(const fl_packing *packing, const fl_member *field, int64_t count,
                                 const int64_t *mask, fl_arena *arena, fl_error *err);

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
