/* What the engine asks of a contract, beside fl_contract_check() for each sample. */
#ifndef FL_ENGINE_CONTRACT_H
#define FL_ENGINE_CONTRACT_H

#include "data/schema.h"

/* How a loader cuts its epochs into batches. */
typedef struct fl_epoch_facts {
    int64_t samples;    /* on all ranks; negative for a stream */
    int64_t batch_size; /* 1 without batch(); 0 for buckets and groups, which plan their own */
    bool drop_last;     /* which buckets never have */
    const fl_loader_options *options;
} fl_epoch_facts;

/* These three take a NULL contract. */
fl_contract *fl_contract_retain(const fl_contract *contract);
/* When a loader is made: refuses what is known to break the contract before anything is read. */
fl_status fl_contract_admit(const fl_contract *contract, const fl_schema *schema,
                            const fl_epoch_facts *facts, fl_error *err);
/* When a stream has ended, with all the samples of that epoch, whether delivered or not. */
fl_status fl_contract_check_length(const fl_contract *contract, int64_t samples, fl_error *err);

#endif
