#include "pipeline/sample_record.h"

#include "data/sample_bytes.h"

#include <string.h>

enum {
    KEY,
    FILE_NAME,
    MESSAGE,
    TEXT_COUNT
};

/* The texts, the stated size and the fields follow it. */
typedef struct header {
    fl_status status;
    int os_error;
    size_t field_count, data_bytes;
    uint32_t text_bytes[TEXT_COUNT]; /* 0 for none */
    const fl_stated_size *stated_size;
} header;

static size_t data_bytes(const fl_value *value) {
    const fl_member *members = value->data;
    size_t total = fl_is_nested(value) ? 0 : value->size_bytes;
    for (size_t i = 0; i < fl_member_count(value); i++)
        total += data_bytes(&members[i].value);
    return total;
}

static size_t write_record(const header *head, const char *const *texts, const fl_sample *sample,
                           uint8_t *into) {
    size_t at = fl_write_padded(into, 0, head, sizeof *head);
    for (int i = 0; i < TEXT_COUNT; i++)
        at = fl_write_padded(into, at, texts[i], head->text_bytes[i]);
    if (head->stated_size)
        at = fl_write_padded(into, at, head->stated_size, sizeof *head->stated_size);
    return head->field_count ? fl_write_fields(into, at, sample) : at;
}

fl_record *fl_record_of_sample(const fl_sample *sample, const fl_error *failure) {
    const char *const texts[] = {sample->key, sample->file, failure ? failure->message : NULL};
    header head = failure
                      ? (header){.status = failure->status, .os_error = failure->os_error}
                      : (header){.field_count = sample->count, .stated_size = sample->stated_size};
    for (int i = 0; i < TEXT_COUNT; i++)
        head.text_bytes[i] = texts[i] ? (uint32_t)strlen(texts[i]) + 1 : 0;
    for (size_t i = 0; i < head.field_count; i++)
        head.data_bytes += data_bytes(&sample->fields[i].value);
    fl_record *record =
        fl_record_create((fl_bytes){NULL, write_record(&head, texts, sample, NULL)});
    if (record) {
        write_record(&head, texts, sample, record->data);
        record->counted_bytes = head.data_bytes;
    }
    return record;
}

bool fl_record_is_failure(const fl_record *record) {
    return ((const header *)record->data)->status != FL_OK;
}

size_t fl_count_sample_record(fl_bytes record) {
    return ((const header *)record.data)->data_bytes;
}

fl_status fl_parse_sample_record(const fl_table *table, size_t shard, fl_record_place place,
                                 fl_bytes record, fl_sample *sample, fl_error *err) {
    (void)table, (void)shard, (void)place;
    const header *head = fl_take_padded(&record, sizeof *head);
    const char *texts[TEXT_COUNT];
    for (int i = 0; i < TEXT_COUNT; i++)
        texts[i] = fl_take_text(&record, head->text_bytes[i]);
    sample->key = texts[KEY];
    sample->file = texts[FILE_NAME];
    if (head->status != FL_OK) {
        fl_error_set(err, head->status, 0, "%s", texts[MESSAGE]);
        if (err)
            err->os_error = head->os_error; /* whose words the message has already */
        return head->status;
    }
    if (head->stated_size)
        sample->stated_size = fl_take_padded(&record, sizeof *sample->stated_size);
    return fl_take_fields(&record, head->field_count, sample) ? FL_OK : fl_fail_memory(err);
}
