#include "sources/text/packed_row.h"

#include "kernels/widen.h"
#include "sources/text/tokens.h"

#include <string.h>

static bool is_lowercase(char letter) {
    return letter >= 'a' && letter <= 'z';
}

/* Where the last of `words` ends in the name, as whole words between other signs; 0 if none. */
static size_t find_last(const char *name, const char *const *words) {
    size_t end = 0;
    for (; *words; words++) {
        size_t length = strlen(*words);
        for (const char *at = name; (at = strstr(at, *words)); at++)
            if ((at == name || !is_lowercase(at[-1])) && !is_lowercase(at[length]))
                end = FL_MAX(end, (size_t)(at - name) + length);
    }
    return end;
}

fl_token_role fl_token_role_of(const char *name) {
    static const char *const words[][6] = {
        [FL_HOLDS_TOKENS] = {"input_ids", "token_ids", "tokens"},
        [FL_HOLDS_LABELS] = {"labels", "label"},
        [FL_HOLDS_TAGS] = {"tags", "tag"},
        [FL_HOLDS_SPECIAL_MASK] = {"special_tokens_mask"},
        [FL_HOLDS_MASK] = {"mask", "masks", "token_type_ids", "segment_ids", "position_ids"},
    };
    fl_token_role role = FL_HOLDS_TOKENS;
    for (size_t i = 0, last = 0; i < FL_COUNT(words); i++) {
        size_t end = find_last(name, words[i]);
        role = end > last ? (fl_token_role)i : role;
        last = FL_MAX(last, end);
    }
    return role;
}

int64_t fl_padding_of(fl_token_role role, int64_t pad_token, int64_t pad_label) {
    if (role == FL_HOLDS_LABELS || role == FL_HOLDS_TAGS)
        return pad_label;
    return role == FL_HOLDS_TOKENS ? pad_token : role == FL_HOLDS_SPECIAL_MASK;
}

const char *const fl_loss_fields[] = {
    "labels",           "label",           "assistant_masks", "assistant_mask",
    "completion_masks", "completion_mask", "loss_masks",      "loss_mask"};

bool fl_is_loss_field(const char *name) {
    for (size_t i = 0; i < FL_LOSS_FIELD_COUNT; i++)
        if (strcmp(name, fl_loss_fields[i]) == 0)
            return true;
    return false;
}

fl_status fl_packing_carry(fl_packing *packing, const char *name, fl_error *err) {
    FL_TRY(fl_check_field_name(name, err));
    if (packing->count == FL_MAX_PACKED_FIELDS)
        return fl_fail(err, FL_ERR_ARGUMENT, "it takes at most %d fields", FL_MAX_PACKED_FIELDS);
    size_t index = packing->count++;
    memcpy(packing->fields[index].name, name, strlen(name) + 1);
    packing->fields[index].role = index ? fl_token_role_of(name) : FL_HOLDS_TOKENS;
    packing->fields[index].masks_labels =
        packing->fields[index].role == FL_HOLDS_MASK && fl_is_loss_field(name);
    if (strcmp(name, "label") == 0)
        packing->label_source = index;
    packing->makes_labels &= !index || strcmp(name, "labels") != 0;
    return FL_OK;
}

/* With an attention mask, Transformers would take a whole row for one document. */
bool fl_packing_replaces(const char *name) {
    return strcmp(name, "segment_ids") == 0 || strcmp(name, "position_ids") == 0 ||
           strcmp(name, "attention_mask") == 0;
}

const char *fl_packing_name(const fl_packing *packing, size_t index) {
    const char *const added[] = {"segment_ids", "position_ids",
                                 packing->makes_labels ? "labels" : NULL, NULL};
    return index < packing->count ? packing->fields[index].name : added[index - packing->count];
}

fl_status fl_packing_declare(const fl_packing *packing, fl_schema *schema, fl_error *err) {
    const char *name;
    for (size_t i = 0; (name = fl_packing_name(packing, i)); i++) {
        FL_TRY(fl_schema_add(schema, name, fl_tokens_value(packing->length, NULL), err));
        schema->fields[i].source_index = -1;
    }
    return FL_OK;
}

fl_status fl_packed_row_start(fl_packed_row *row, const fl_packing *packing, fl_sample *sample,
                              fl_error *err) {
    *row = (fl_packed_row){.packing = packing};
    const char *name;
    for (size_t i = 0; (name = fl_packing_name(packing, i)); i++) {
        row->fields[i] = sample->places ? sample->places[i]
                                        : fl_arena_alloc(sample->arena, (size_t)packing->length,
                                                         sizeof(int64_t));
        if (!row->fields[i])
            return fl_fail_memory(err);
        FL_TRY(
            fl_sample_append(sample, name, fl_tokens_value(packing->length, row->fields[i]), err));
    }
    return FL_OK;
}

static void make_labels(const fl_packed_row *row, int64_t count) {
    const fl_packing *packing = row->packing;
    int64_t *labels = row->fields[packing->count + 2] + row->used;
    memcpy(labels, row->fields[packing->label_source] + row->used, (size_t)count * sizeof *labels);
    for (size_t field = 0; field < packing->count; field++)
        for (int64_t i = 0; packing->fields[field].masks_labels && i < count; i++)
            labels[i] = row->fields[field][row->used + i] ? labels[i] : FL_IGNORED_LABEL;
    labels[0] = FL_IGNORED_LABEL;
}

void fl_packed_row_add(fl_packed_row *row, const fl_value *values, int64_t start, int64_t count) {
    if (!count)
        return;
    const fl_packing *packing = row->packing;
    for (size_t i = 0; i < packing->count; i++) {
        fl_dtype dtype = values[i].dtype == FL_BOOL ? FL_UINT8 : values[i].dtype;
        fl_widen(dtype, (const uint8_t *)values[i].data + (size_t)start * fl_dtype_bytes(dtype),
                 (size_t)count, row->fields[i] + row->used);
        if (packing->fields[i].role == FL_HOLDS_LABELS)
            row->fields[i][row->used] = FL_IGNORED_LABEL;
    }
    int64_t *segments = row->fields[packing->count] + row->used;
    int64_t *positions = row->fields[packing->count + 1] + row->used;
    int64_t segment = ++row->pieces;
    for (int64_t i = 0; i < count; i++) {
        segments[i] = segment;
        positions[i] = i;
    }
    if (packing->makes_labels)
        make_labels(row, count);
    row->used += count;
}

void fl_packed_row_finish(fl_packed_row *row) {
    const fl_packing *packing = row->packing;
    for (size_t field = 0; fl_packing_name(packing, field); field++) {
        fl_token_role role = field < packing->count       ? packing->fields[field].role
                             : field < packing->count + 2 ? FL_HOLDS_MASK
                                                          : FL_HOLDS_LABELS;
        int64_t value = fl_padding_of(role, packing->pad_value, FL_IGNORED_LABEL);
        for (int64_t i = row->used, end = packing->length; i < end; i++)
            row->fields[field][i] = value;
    }
}
