/* Operations on sequences of tokens. */
#ifndef FL_OPS_TEXT_TOKEN_FIELDS_H
#define FL_OPS_TEXT_TOKEN_FIELDS_H

#include "ops/op.h"

/* Whether it is a vector of integers. */
bool fl_is_tokens(const fl_value *type);
/* The names of the first `capacity` ragged fields of tokens. The result counts all of them. */
size_t fl_list_token_fields(const fl_schema *schema, const char **names, size_t capacity);
/* Refuses a named field that is absent, or is no tokens. */
fl_status fl_check_token_fields(const fl_schema *schema, const fl_names *names, fl_error *err);
fl_status fl_fail_not_tokens(const char *name, const fl_value *type, fl_error *err);

/* As fl_dataset_tokenize(), for a tokenizer that has been checked. */
fl_status fl_op_of_tokenizer(const char *field, const char *into, const fl_tokenizer *tokenizer,
                             void (*release)(void *user), fl_op **out, fl_error *err);

#endif
