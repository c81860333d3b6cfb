#include "sources/text/token_index.h"

#include "base/hash.h"
#include "data/pointer.h"

#include <inttypes.h>
#include <string.h>

enum {
    FAIRSEQ_HEADER_BYTES = 26,
    MEGATRON_HEADER_BYTES = 34,
    SEQUENCE_BYTES = 12
};

static uint64_t read_u64(const uint8_t *items, int64_t index) {
    uint64_t value;
    memcpy(&value, items + index * 8, sizeof value);
    return value;
}

static fl_status read_dtype(uint8_t code, fl_dtype *out, fl_error *err) {
    static const fl_dtype types[] = {
        [1] = FL_UINT8, [2] = FL_INT8,   [3] = FL_INT16,  [4] = FL_INT32,
        [5] = FL_INT64, [8] = FL_UINT16, [9] = FL_UINT32, [10] = FL_UINT64};
    if (code == 6 || code == 7)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "it describes floats, and tokens are integers");
    if (code < 1 || code >= FL_COUNT(types))
        return fl_fail(err, FL_ERR_CORRUPT, "it has the unknown type code %d", code);
    *out = types[code];
    return FL_OK;
}

static fl_status check_magic(fl_bytes file, fl_error *err) {
    FL_TRY(fl_refuse_pointer(file, err));
    if (file.size >= 8 && memcmp(file.data, "TNTIDX\0", 8) == 0)
        return fl_fail(err, FL_ERR_UNSUPPORTED,
                       "this is the old 'lazy' or 'cached' index; preprocess again with "
                       "--dataset-impl mmap");
    if (file.size && memcmp(file.data, "MMIDIDX\0", FL_MIN(file.size, 9)) != 0)
        return fl_fail(err, FL_ERR_CORRUPT, "this is not an index of Megatron's or fairseq's");
    if (file.size < FAIRSEQ_HEADER_BYTES)
        return fl_fail(err, FL_ERR_CORRUPT, "it ends inside its header; was the copy cut short?");
    if (read_u64(file.data + 9, 0) != 1)
        return fl_fail(err, FL_ERR_UNSUPPORTED, "version %" PRIu64 " is not supported, only 1",
                       read_u64(file.data + 9, 0));
    return FL_OK;
}

/* Finds the arrays, and returns the lengths. NULL if the file's size fits neither form. */
static const uint8_t *lay_out(fl_bytes file, fl_token_index *index) {
    uint64_t sequences = read_u64(file.data + 18, 0), marks = 0;
    if (sequences > file.size / SEQUENCE_BYTES)
        return NULL;
    size_t header_bytes = FAIRSEQ_HEADER_BYTES;
    if (file.size != header_bytes + sequences * SEQUENCE_BYTES) {
        header_bytes = MEGATRON_HEADER_BYTES;
        if (file.size < header_bytes || (marks = read_u64(file.data + 26, 0)) > file.size / 8)
            return NULL;
        uint64_t plain_bytes = header_bytes + sequences * SEQUENCE_BYTES + marks * 8;
        if (file.size != plain_bytes && file.size != plain_bytes + sequences)
            return NULL;
    }
    index->sequences = (int64_t)sequences;
    index->offsets = file.data + header_bytes + sequences * 4;
    /* A writer that never ends a document leaves only the first mark. */
    index->marks = marks > 1 ? index->offsets + sequences * 8 : NULL;
    index->documents = (int64_t)(marks > 1 ? marks - 1 : sequences);
    return file.data + header_bytes;
}

static fl_status check_sequences(const fl_token_index *index, const uint8_t *lengths,
                                 fl_error *err) {
    uint64_t end = 0, item_bytes = fl_dtype_bytes(index->dtype);
    for (int64_t i = 0; i < index->sequences; i++) {
        int32_t length;
        memcpy(&length, lengths + i * 4, sizeof length);
        if (length < 0)
            return fl_fail(err, FL_ERR_CORRUPT, "sequence %" PRId64 " has the length %d", i,
                           length);
        if (read_u64(index->offsets, i) != end)
            return fl_fail(err, FL_ERR_CORRUPT,
                           "sequence %" PRId64 " starts at byte %" PRId64
                           ", but those before it end at byte %" PRIu64,
                           i, (int64_t)read_u64(index->offsets, i), end);
        end += (uint64_t)length * item_bytes;
        if (end > index->data_bytes)
            return fl_fail(err, FL_ERR_CORRUPT,
                           "sequence %" PRId64 " ends at byte %" PRIu64
                           ", but the .bin file has %" PRIu64
                           "; was that cut short, or written by another run?",
                           i, end, index->data_bytes);
    }
    if (end < index->data_bytes)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "its %" PRId64 " sequences end at byte %" PRIu64
                       ", but the .bin file has %" PRIu64 "; were they written by different runs?",
                       index->sequences, end, index->data_bytes);
    return FL_OK;
}

static fl_status check_marks(const fl_token_index *index, fl_error *err) {
    uint64_t previous = 0, all = (uint64_t)index->sequences;
    for (int64_t i = 0; i <= index->documents; i++) {
        uint64_t mark = read_u64(index->marks, i);
        if (i == index->documents && mark != all)
            return fl_fail(err, FL_ERR_CORRUPT,
                           "document %" PRId64 ", the last, ends at sequence %" PRId64
                           " of %" PRIu64,
                           i - 1, (int64_t)mark, all);
        if (mark < previous || mark > (i ? all : 0))
            return fl_fail(err, FL_ERR_CORRUPT,
                           "document %" PRId64 " starts at sequence %" PRId64
                           ", which is out of order",
                           i, (int64_t)mark);
        previous = mark;
    }
    return FL_OK;
}

fl_status fl_token_index_parse(fl_bytes file, uint64_t data_bytes, fl_token_index *out,
                               fl_error *err) {
    *out = (fl_token_index){.data_bytes = data_bytes};
    FL_TRY(check_magic(file, err));
    FL_TRY(read_dtype(file.data[17], &out->dtype, err));
    const uint8_t *lengths = lay_out(file, out);
    if (!lengths)
        return fl_fail(err, FL_ERR_CORRUPT,
                       "its %zu bytes do not fit its %" PRIu64
                       " sequences; was the copy cut short?",
                       file.size, read_u64(file.data + 18, 0));
    FL_TRY(check_sequences(out, lengths, err));
    out->hash = fl_hash_bytes(0, lengths, (size_t)out->sequences * 4);
    if (out->marks) {
        FL_TRY(check_marks(out, err));
        out->hash = fl_hash_bytes(out->hash, out->marks, (size_t)out->documents * 8);
    }
    return FL_OK;
}

uint64_t fl_token_index_start(const fl_token_index *index, int64_t document) {
    /* Unsigned, so that a file that has changed since it was checked leads nowhere outside it. */
    uint64_t sequence = index->marks ? read_u64(index->marks, document) : (uint64_t)document;
    return sequence < (uint64_t)index->sequences ? read_u64(index->offsets, (int64_t)sequence)
                                                 : index->data_bytes;
}
