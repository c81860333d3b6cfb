#include "sources/text/chunk.h"

#include "cache/index.h"
#include "sources/text/tokenizer.h"

#include <string.h>

/* One call of the tokenizer: enough to keep its threads busy, and to stay quick and small. */
enum {
    CALL_TEXTS = 4096,
    CALL_BYTES = 1 << 20,
    CALL_STRUCTS = 256
};

/* A digest is a polynomial in this, whose coefficients are the hashes of the rows. */
#define DIGEST_BASE FL_GOLDEN

static const fl_cache_kind kind = {"tokenized-text", 1};

typedef struct chunk_header {
    uint32_t rows, id_bytes;
    uint64_t digest;
} chunk_header;

uint64_t fl_tokenizer_key(const fl_tokenizer *tokenizer) {
    const int64_t settings[] = {tokenizer->bos, tokenizer->eos, tokenizer->max_length};
    return fl_hash_bytes(fl_hash_text(0, tokenizer->identity), settings, sizeof settings);
}

uint64_t fl_chunk_extend_digest(const fl_chunk *chunk, uint64_t digest) {
    uint64_t power = DIGEST_BASE;
    for (int64_t rows = chunk->rows; rows; rows /= 2, power *= power)
        digest *= rows % 2 ? power : 1;
    return digest + chunk->digest;
}

bool fl_chunk_parse(fl_chunk *chunk, fl_bytes content) {
    chunk_header header;
    if (content.size < sizeof header)
        return false;
    memcpy(&header, content.data, sizeof header);
    uint64_t ids_start = sizeof header + (uint64_t)header.rows * sizeof(uint32_t);
    if (ids_start > content.size || (header.id_bytes != 2 && header.id_bytes != 4))
        return false;
    const uint32_t *ends = (const uint32_t *)(content.data + sizeof header);
    uint64_t end = 0;
    for (uint32_t row = 0; row < header.rows; end = ends[row++])
        if (ends[row] < end)
            return false;
    chunk->size_bytes = content.size;
    chunk->rows = header.rows;
    chunk->dtype = header.id_bytes == 2 ? FL_UINT16 : FL_UINT32;
    chunk->digest = header.digest;
    chunk->ends = ends;
    chunk->ids = content.data + ids_start;
    return end * header.id_bytes == content.size - ids_start;
}

/* Only the ids of a mapped entry stay in the mapping, since lengths are wanted where nothing may
 * fail. */
static bool parse_entry(fl_chunk *chunk) {
    fl_bytes content = chunk->entry.content, head = {content.data, sizeof(chunk_header)};
    if (content.size < head.size ||
        fl_cache_fetch(&chunk->entry, &head, &chunk->head, NULL) != FL_OK)
        return false;
    chunk_header header;
    memcpy(&header, head.data, sizeof header);
    head = (fl_bytes){content.data, sizeof header + (size_t)header.rows * sizeof(uint32_t)};
    fl_arena_reset(&chunk->head);
    if (content.size < head.size ||
        fl_cache_fetch(&chunk->entry, &head, &chunk->head, NULL) != FL_OK ||
        !fl_chunk_parse(chunk, (fl_bytes){head.data, content.size}))
        return false;
    chunk->ids = content.data + head.size;
    return true;
}

bool fl_chunk_find(fl_chunk *chunk, fl_hash128 key) {
    fl_chunk found = {.key = key};
    if (!fl_cache_map(kind, key, &found.entry) || !parse_entry(&found)) {
        fl_chunk_free(&found);
        return false;
    }
    fl_chunk_free(chunk);
    *chunk = found;
    return true;
}

void fl_chunk_free(fl_chunk *chunk) {
    fl_cache_release(&chunk->entry);
    fl_free(chunk->own);
    fl_arena_free(&chunk->head);
    *chunk = (fl_chunk){0};
}

static fl_value input_value(const fl_chunk_input *input, size_t index) {
    if (!input->texts)
        return input->values[index];
    fl_slice text = fl_strings_get(input->texts, index);
    return fl_bytes_value(FL_KIND_TEXT, text.data, text.size);
}

static fl_status tokenize(fl_chunk_input *input, fl_token_sink *sink, fl_error *err) {
    fl_value *batch = fl_alloc(FL_MIN(input->count, CALL_TEXTS), sizeof *batch);
    fl_status status = batch ? FL_OK : fl_fail_memory(err);
    while (status == FL_OK && input->done < input->count) {
        size_t count = 0, most = FL_MIN(input->count - input->done, CALL_TEXTS);
        for (size_t size_bytes = 0; count < most && size_bytes < CALL_BYTES; count++) {
            batch[count] = input_value(input, input->done + count);
            size_bytes +=
                fl_is_nested(&batch[count]) ? CALL_BYTES / CALL_STRUCTS : batch[count].size_bytes;
        }
        status = fl_tokenizer_run(input->tokenizer, batch, count, sink, err);
        input->done = sink->count / input->width;
        if (status == FL_OK)
            status =
                fl_progress_report(input->progress, input->rows_before + (int64_t)input->done, err);
    }
    fl_free(batch);
    return status;
}

static fl_status encode(fl_chunk *chunk, const fl_token_sink *sink, fl_error *err) {
    chunk_header header = {.rows = (uint32_t)sink->count};
    uint32_t all_bits = 0;
    for (size_t i = 0; i < sink->id_count; i++)
        all_bits |= sink->ids[i];
    header.id_bytes = all_bits > UINT16_MAX ? 4 : 2;
    for (size_t row = 0, start = 0; row < sink->count; start = sink->ends[row++])
        header.digest = header.digest * DIGEST_BASE +
                        fl_hash_bytes(0, sink->ids + start, (sink->ends[row] - start) * 4);

    size_t ends_bytes = sink->count * sizeof *sink->ends;
    size_t size_bytes = sizeof header + ends_bytes + sink->id_count * header.id_bytes;
    if (!(chunk->own = fl_alloc(size_bytes, 1)))
        return fl_fail_memory(err);
    memcpy(chunk->own, &header, sizeof header);
    if (ends_bytes)
        memcpy(chunk->own + sizeof header, sink->ends, ends_bytes);
    uint8_t *ids = chunk->own + sizeof header + ends_bytes;
    if (header.id_bytes == 4)
        memcpy(ids, sink->ids, sink->id_count * 4);
    for (size_t i = 0; header.id_bytes == 2 && i < sink->id_count; i++)
        ((uint16_t *)ids)[i] = (uint16_t)sink->ids[i];
    fl_chunk_parse(chunk, (fl_bytes){chunk->own, size_bytes});
    return FL_OK;
}

typedef struct tokenizing {
    fl_chunk *chunk;
    fl_chunk_input *input;
} tokenizing;

static fl_status read_chunk(void *user, const fl_cache_entry *entry, fl_error *err) {
    (void)entry, (void)err; /* it is the chunk's own */
    tokenizing *self = user;
    int64_t rows = (int64_t)(self->input->count * self->input->width);
    return parse_entry(self->chunk) && self->chunk->rows == rows ? FL_OK : FL_END;
}

static fl_status build_chunk(void *user, const fl_index_request *request, fl_error *err) {
    tokenizing *self = user;
    fl_chunk *chunk = self->chunk;
    fl_token_sink sink = {.more_fields = self->input->width - 1};
    fl_status status = tokenize(self->input, &sink, err);
    if (status == FL_OK)
        status = encode(chunk, &sink, err);
    fl_token_sink_free(&sink);
    /* The entry, which may be shared, takes the place of the private copy. */
    if (status == FL_OK && fl_index_store(request, &(fl_bytes){chunk->own, chunk->size_bytes}, 1))
        fl_chunk_find(chunk, request->key);
    return status;
}

fl_chunk_input fl_chunk_input_of(const fl_strings *texts, const fl_tokenizer *tokenizer,
                                 fl_progress *progress, int64_t rows_before) {
    uint64_t seed = fl_hash_bytes(fl_tokenizer_key(tokenizer), texts->offsets,
                                  (texts->count + 1) * sizeof *texts->offsets);
    return (fl_chunk_input){.texts = texts,
                            .count = texts->count,
                            .width = 1,
                            .key =
                                fl_hash_bytes128(seed, texts->bytes, fl_strings_text_bytes(texts)),
                            .tokenizer = tokenizer,
                            .progress = progress,
                            .rows_before = rows_before};
}

fl_status fl_chunk_obtain(fl_chunk *chunk, fl_chunk_input *input, fl_error *err) {
    chunk->key = input->key;
    fl_index_request request = {.kind = kind,
                                .key = chunk->key,
                                .may_map = true,
                                .read = read_chunk,
                                .build = build_chunk,
                                .user = &(tokenizing){chunk, input}};
    return fl_cached_index(&request, &chunk->entry, err);
}
