#include "order/records.h"

#include <string.h>

fl_record *fl_record_create(fl_bytes bytes) {
    fl_record *record = fl_alloc(sizeof *record + bytes.size, 1);
    if (!record)
        return NULL;
    *record = (fl_record){.refs = 1, .size_bytes = bytes.size, .counted_bytes = bytes.size};
    if (bytes.data)
        memcpy(record->data, bytes.data, bytes.size);
    return record;
}

void fl_record_release(fl_record *record) {
    if (fl_unref(&record->refs))
        fl_free(record);
}

void fl_record_release_all(fl_record *next) {
    while (next) {
        fl_record *unused = next;
        next = next->next;
        fl_record_release(unused);
    }
}

void fl_records_free(fl_records *records) {
    for (int64_t i = 0; records && i < records->count + records->replacement_count; i++)
        fl_record_release(records->items[i]);
    fl_free(records);
}
