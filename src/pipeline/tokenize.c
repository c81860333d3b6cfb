/* Tokenizing text with the caller's tokenizer. */
#include "ops/text/token_fields.h"
#include "pipeline/stored_tokens.h"
#include "sources/records/line.h"
#include "sources/text/column.h"
#include "sources/text/tokenizer.h"
#include "sources/text/tokens.h"

static fl_status read_tokenizer(const fl_tokenizer *given, fl_tokenizer *out, fl_error *err) {
    *out = (fl_tokenizer)FL_TOKENIZER_INIT;
    FL_TRY(fl_read_options(out, given, err));
    return fl_tokenizer_check(out, err);
}

static fl_status read_column(const fl_text_column *column, fl_column_source *out, fl_error *err) {
    out->name = column->name;
    out->json_key = column->json_key;
    out->chunk_bytes = FL_CHUNK_TEXT_BYTES;
    FL_TRY(read_tokenizer(column->tokenizer, &out->tokenizer, err));
    return fl_find_files(column->patterns, column->count,
                         column->json_key ? fl_json_suffixes : fl_text_suffixes, &out->paths, err);
}

fl_status fl_dataset_tokenized_text(const fl_text_column *columns, size_t count,
                                    const fl_text_options *options, fl_dataset **out,
                                    fl_error *err) {
    *out = NULL;
    fl_text_options own = FL_TEXT_OPTIONS_INIT;
    FL_TRY(fl_read_options(&own, options, err));
    fl_column_source *sources = fl_alloc_zeroed(count, sizeof *sources);
    if (!sources)
        return fl_fail_memory(err);
    fl_status status = FL_OK;
    for (size_t i = 0; status == FL_OK && i < count; i++)
        status = read_column(&columns[i], &sources[i], err);
    fl_table *table = NULL;
    fl_progress progress = {own.progress, own.progress_user, 0};
    if (status == FL_OK)
        status = fl_table_tokenized(sources, count, &progress, &table, err);
    for (size_t i = 0; i < count; i++)
        fl_strings_free(&sources[i].paths);
    fl_free(sources);
    return fl_dataset_adopt_table(status, table, out, err);
}

fl_status fl_dataset_tokenize_rows(const fl_dataset *data, const char *field, const char *into,
                                   const fl_tokenizer *tokenizer, const fl_text_options *options,
                                   fl_dataset **out, fl_error *err) {
    *out = NULL;
    fl_tokenizer own;
    fl_text_options complete = FL_TEXT_OPTIONS_INIT;
    FL_TRY(read_tokenizer(tokenizer, &own, err));
    FL_TRY(fl_read_options(&complete, options, err));
    FL_TRY(fl_check_field_name(field, err));
    fl_tokenizing how = {.name = "tokenize",
                         .inputs = {1, &field},
                         .outputs = {1, &into},
                         .tokenizer = &own,
                         .takes_text = true,
                         .progress = &(fl_progress){complete.progress, complete.progress_user, 0}};
    return fl_dataset_store_tokens(data, &how, out, err);
}

fl_status fl_dataset_tokenize(const fl_dataset *data, const char *field, const char *into,
                              const fl_tokenizer *tokenizer, void (*release)(void *user),
                              fl_dataset **out, fl_error *err) {
    *out = NULL;
    fl_tokenizer own;
    fl_status status = read_tokenizer(tokenizer, &own, err);
    if (status != FL_OK) {
        if (release && tokenizer)
            release(tokenizer->user);
        return status;
    }
    fl_op *op;
    FL_TRY(fl_op_of_tokenizer(field, into, &own, release, &op, err));
    /* A bad text is then one sample's failure, which on_error can pass over, and not a batch's. */
    fl_dataset *checked = NULL;
    if (data->batch_size && !data->batch_op_count &&
        (data->schema.is_open || fl_schema_find(&data->schema, field)))
        status = fl_dataset_map(data, "_check_utf8", &(fl_arg){"field", 1, NULL, &field}, 1,
                                &checked, err);
    if (status == FL_OK)
        status = fl_dataset_adopt_op(checked ? checked : data, FL_OK, op, out, err);
    else
        fl_op_release(op);
    fl_dataset_release(checked);
    return status;
}
