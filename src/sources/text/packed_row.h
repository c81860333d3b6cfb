/* The fields of a row that holds several documents, filled in piece by piece. */
#ifndef FL_SOURCES_TEXT_PACKED_ROW_H
#define FL_SOURCES_TEXT_PACKED_ROW_H

#include "data/sample.h"
#include "data/schema.h"

#define FL_MAX_PACKED_FIELDS 16
/* The label that PyTorch's cross entropy ignores. */
#define FL_IGNORED_LABEL (-100)

/* What a field of one value a token holds. */
typedef enum fl_token_role {
    FL_HOLDS_TOKENS,
    FL_HOLDS_LABELS,
    FL_HOLDS_TAGS,
    FL_HOLDS_SPECIAL_MASK,
    FL_HOLDS_MASK, /* or token types, segments or positions */
} fl_token_role;

/* By Transformers' names. The last known word decides, as in "labels_chosen" and "label_mask". */
fl_token_role fl_token_role_of(const char *name);
/* What Transformers' collators pad such a field with. */
int64_t fl_padding_of(fl_token_role role, int64_t pad_token, int64_t pad_label);

/* The fields that say which tokens are learned: two names of labels, and then masks. */
#define FL_LOSS_FIELD_COUNT 8
extern const char *const fl_loss_fields[FL_LOSS_FIELD_COUNT];
bool fl_is_loss_field(const char *name);

/* A row has the carried fields, of which the first is the tokens, then "segment_ids" and
 * "position_ids", and then "labels" if it makes those. All are int64[length]. Start with the first
 * three members and zeros. */
typedef struct fl_packing {
    int64_t length, pad_value;
    bool makes_labels; /* of the tokens that no carried mask, such as "loss_mask", leaves out */
    bool needs_loss_fields; /* none may be left behind */
    size_t count;           /* of the carried fields */
    size_t label_source;    /* the carried field that labels are made of: "label", or the tokens */
    struct {
        char name[FL_MAX_NAME_BYTES + 1];
        fl_token_role role;
        bool masks_labels;
    } fields[FL_MAX_PACKED_FIELDS];
} fl_packing;

/* Adds a field that has a value for each token. Carried "labels" clear `makes_labels`. */
fl_status fl_packing_carry(fl_packing *packing, const char *name, fl_error *err);
/* Whether a row has its own field of this name, or needs none. */
bool fl_packing_replaces(const char *name);
/* The name of a row's field, or NULL after the last. */
const char *fl_packing_name(const fl_packing *packing, size_t index);
/* Lists a row's fields in an empty schema. */
fl_status fl_packing_declare(const fl_packing *packing, fl_schema *schema, fl_error *err);

typedef struct fl_packed_row {
    const fl_packing *packing;
    int64_t *fields[FL_MAX_PACKED_FIELDS + 3]; /* by fl_packing_name() */
    int64_t used, pieces;
} fl_packed_row;

/* Appends a row's fields to an empty sample, at its `places` if it has those. */
fl_status fl_packed_row_start(fl_packed_row *row, const fl_packing *packing, fl_sample *sample,
                              fl_error *err);
/* Adds `count` tokens of one document, which must fit, from `start` on. `values` has a vector of
 * integers or bools for each carried field. The first label is ignored, as a model would learn it
 * from the document before. */
void fl_packed_row_add(fl_packed_row *row, const fl_value *values, int64_t start, int64_t count);
/* Pads the rest. */
void fl_packed_row_finish(fl_packed_row *row);

#endif
