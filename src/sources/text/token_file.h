/* One file of tokens, local or remote, in whichever format. Any thread, once it is open.
 *
 * Bytes in the page cache are cheapest through a mapping, but a fault on any others would hold up a
 * compute thread. So now and then a load probes whether its bytes are in the page cache. After a
 * miss, loads give extents, which are read ahead, until many probes in a row have hit. So do loads
 * outside a batch, which have no other samples to share the mapping's checks with. */
#ifndef FL_SOURCES_TEXT_TOKEN_FILE_H
#define FL_SOURCES_TEXT_TOKEN_FILE_H

#include "cache/entry.h"
#include "data/sample.h"
#include "local/mapped.h"
#include "sources/text/token_index.h"

/* The consecutive probes that have hit. The files of a table share one. */
typedef _Atomic int fl_warmth;

typedef struct fl_token_file {
    fl_arena arena;         /* holds the names */
    const char *uri, *name; /* the second is fit for messages */
    fl_revision revision;
    fl_dtype dtype;
    uint64_t start; /* of the tokens, in bytes */
    int64_t tokens;
    uint64_t hash; /* of their number and the first of them */

    int64_t documents;   /* -1 if it marks none */
    int64_t row_tokens;  /* of a .npy file whose rows are the documents */
    uint64_t index_hash; /* of where the documents of an .idx file start */
    /* Those places in bytes, and the file's end. NULL unless documents are wanted. */
    uint64_t *document_starts;

    fl_mapped_file *mapping; /* may be NULL */
    fl_warmth *warmth;
} fl_token_file;

/* Tokens that lie end to end: at `offset` in a file, or with no file, at `data`, which may
 * lie in an `entry` of the cache. */
typedef struct fl_token_run {
    const fl_token_file *file;
    uint64_t offset;
    const uint8_t *data;
    fl_dtype dtype;
    int64_t count;
    const fl_cache_entry *entry;
} fl_token_run;

/* Fills in a file that holds nothing yet. It needs closing even if this fails. `path` names the
 * tokens, their .idx file, or what the names of the two have in common. `dtype` may be NULL.
 * Without `warmth`, the file is not mapped. Errors name the file. */
fl_status fl_token_file_open(fl_token_file *file, const char *path, const fl_dtype *dtype,
                             bool wants_documents, fl_warmth *warmth, fl_error *err);
void fl_token_file_close(fl_token_file *file);

fl_token_run fl_token_file_run(const fl_token_file *file, int64_t first, int64_t count);
fl_token_run fl_token_file_document(const fl_token_file *file, int64_t document);
/* The same run without its first `count` tokens. */
fl_token_run fl_token_run_skip(fl_token_run run, int64_t count);

/* The bytes of a run that has no file, in place or in the arena. */
fl_status fl_token_run_data(const fl_token_run *run, fl_arena *arena, const uint8_t **out,
                            fl_error *err);
/* Where the run lies in its file's mapping, or nothing if it should not be read from there now. */
fl_bytes fl_token_run_mapped(const fl_token_run *run, fl_arena *arena);
/* Appends a field that is the run's bytes, or will be after the fetch. `mapped` is what the
 * function above gave. It never waits. */
fl_status fl_token_run_load(const fl_token_run *run, fl_bytes mapped, const char *name,
                            fl_sample *sample, fl_error *err);
/* Those bytes, after the fetch. */
fl_status fl_token_run_bytes(const fl_token_run *run, const fl_field *field, const uint8_t **out,
                             fl_error *err);

/* Refuses a file whose first bytes, `head`, are not plausible tokens of this type. */
fl_status fl_check_token_width(fl_bytes head, fl_dtype dtype, fl_error *err);

#endif
