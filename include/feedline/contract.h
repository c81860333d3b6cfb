/* What a loader must deliver. Include <feedline/feedline.h>, and not this file. */
#ifndef FEEDLINE_CONTRACT_H
#define FEEDLINE_CONTRACT_H

/* Immutable, for any number of threads and loaders. Name it in fl_loader_options.contract.
 *
 * A loader checks each sample after its last operation, before it is stacked and before any
 * operation on whole batches. A breach is FL_ERR_CONTRACT, whatever on_error says. */
typedef struct fl_contract fl_contract;

#define FL_ANY (-1)

/* A field that every sample must have. A shape or a range implies an array. */
typedef struct fl_field_rule {
    size_t size;
    const char *name;
    int32_t kind;               /* an fl_kind, or FL_ANY */
    int32_t dtype;              /* an fl_dtype, or FL_ANY */
    int32_t ndim;               /* or FL_ANY */
    int64_t shape[FL_MAX_DIMS]; /* of one sample; FL_ANY is a free dimension */
    /* Free dimensions of one name must be equal within a sample, in all its fields. May be NULL. */
    const char *dim_names[FL_MAX_DIMS];
    bool has_range;
    bool allows_nan; /* which otherwise lies outside every range */
    /* Both are included. For floats they are rounded to the field's type, and if finite stay so. */
    double low, high;
} fl_field_rule;
#define FL_FIELD_RULE_INIT                                                                         \
    { sizeof(fl_field_rule), NULL, FL_ANY, FL_ANY, FL_ANY, {0}, {NULL}, false, false, 0, 0 }

typedef enum fl_last_batch {
    FL_LAST_BATCH_ANY = 0,
    FL_LAST_BATCH_FULL = 1, /* every batch, on every rank, has the batch size */
    FL_LAST_BATCH_KEEP = 2, /* no sample is left out to make the batches even */
} fl_last_batch;

typedef struct fl_contract_options {
    size_t size;
    int64_t samples; /* in an epoch, on all ranks together, before any are dropped; or FL_ANY */
    fl_last_batch last_batch;
    const fl_field_rule *fields;
    size_t field_count;
} fl_contract_options;
#define FL_CONTRACT_OPTIONS_INIT                                                                   \
    { sizeof(fl_contract_options), FL_ANY, FL_LAST_BATCH_ANY, NULL, 0 }

FL_API fl_status fl_contract_create(const fl_contract_options *options, fl_contract **out,
                                    fl_error *err);
/* Holds one sample to the rules for fields. The message has none of its values. */
FL_API fl_status fl_contract_check(const fl_contract *contract, const fl_sample *sample,
                                   fl_error *err);
/* A loader keeps a reference of its own. Takes NULL. */
FL_API void fl_contract_release(fl_contract *contract);

#endif
