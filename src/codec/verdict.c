#include "codec/verdict.h"

#define FILE_BYTES_PER_STORED_BYTE 20

static const uint8_t RECORD_VERSION = 1;

bool fl_verdict_has_room(fl_bytes file) {
    return file.size / FILE_BYTES_PER_STORED_BYTE >= FL_KEYED_OVERHEAD_BYTES + 1;
}

fl_verdict fl_verdict_find(fl_keyed *store, fl_bytes file, const char *judge, uint64_t version,
                           fl_arena *arena) {
    if (!store || !fl_verdict_has_room(file))
        return (fl_verdict){0};
    uint64_t seed = fl_hash_text(fl_hash_add(RECORD_VERSION, version), judge);
    fl_verdict verdict = {store, fl_hash_bytes128(seed, file.data, file.size), false};
    fl_bytes record;
    verdict.is_whole = fl_keyed_get(store, verdict.key, arena, &record) && record.size == 1 &&
                       record.data[0] == RECORD_VERSION;
    return verdict;
}

void fl_verdict_record(const fl_verdict *verdict) {
    fl_keyed_put(verdict->store, verdict->key, (fl_bytes){&RECORD_VERSION, 1});
}
