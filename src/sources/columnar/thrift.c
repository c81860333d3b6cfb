#include "sources/columnar/thrift.h"

#include "sources/varint.h"

enum {
    IS_TRUE = 1,
    IS_FALSE,
    BYTE,
    I16,
    I32,
    I64,
    DOUBLE,
    BINARY,
    LIST,
    SET,
    MAP,
    STRUCT,
    UUID
};

enum {
    MOST_DEPTH = 32
};

static void give_up(fl_thrift *self) {
    self->is_broken = true;
    self->rest.size = 0;
}

static fl_bytes take(fl_thrift *self, uint64_t size_bytes) {
    if (size_bytes > self->rest.size) {
        give_up(self);
        size_bytes = 0;
    }
    fl_bytes taken = {self->rest.data, size_bytes};
    self->rest = (fl_bytes){taken.data + size_bytes, self->rest.size - size_bytes};
    return taken;
}

static int take_byte(fl_thrift *self) {
    fl_bytes taken = take(self, 1);
    return taken.size ? taken.data[0] : 0;
}

static uint64_t take_varint(fl_thrift *self) {
    uint64_t number = 0;
    if (!fl_take_varint(&self->rest, FL_MAX_VARINT_BYTES, &number))
        give_up(self);
    return number;
}

static int64_t take_zigzag(fl_thrift *self) {
    uint64_t number = take_varint(self);
    return (int64_t)(number >> 1) ^ -(int64_t)(number & 1);
}

/* Each item takes a byte at least. */
static size_t bounded(fl_thrift *self, uint64_t count) {
    if (count > self->rest.size)
        give_up(self);
    return self->is_broken ? 0 : count;
}

static size_t take_list(fl_thrift *self, int *item_type) {
    int head = take_byte(self);
    *item_type = head & 15;
    return bounded(self, head >> 4 == 15 ? take_varint(self) : (uint64_t)head >> 4);
}

bool fl_thrift_next(fl_thrift *self, fl_thrift_field *field) {
    int head = take_byte(self);
    field->type = head & 15;
    if (field->type)
        field->id = head >> 4 ? field->id + (head >> 4) : (int16_t)take_zigzag(self);
    return field->type && !self->is_broken;
}

static void skip(fl_thrift *self, int type, int depth);

/* A bool lies in its field's header, but in a list it is a byte. */
static void skip_item(fl_thrift *self, int type, int depth) {
    skip(self, type == IS_TRUE || type == IS_FALSE ? BYTE : type, depth + 1);
}

static void skip(fl_thrift *self, int type, int depth) {
    int items;
    switch (depth < MOST_DEPTH ? type : 0) {
    case IS_TRUE:
    case IS_FALSE:
        break;
    case BYTE:
    case DOUBLE:
    case UUID:
        take(self, type == BYTE ? 1 : type == DOUBLE ? 8 : 16);
        break;
    case I16:
    case I32:
    case I64:
        take_varint(self);
        break;
    case BINARY:
        take(self, take_varint(self));
        break;
    case LIST:
    case SET:
        for (size_t left = take_list(self, &items); left && !self->is_broken; left--)
            skip_item(self, items, depth);
        break;
    case MAP: {
        size_t left = bounded(self, take_varint(self));
        for (items = left ? take_byte(self) : 0; left && !self->is_broken; left--) {
            skip_item(self, items >> 4, depth);
            skip_item(self, items & 15, depth);
        }
        break;
    }
    case STRUCT:
        for (fl_thrift_field field = {0}; fl_thrift_next(self, &field);)
            skip(self, field.type, depth + 1);
        break;
    default:
        give_up(self);
    }
}

void fl_thrift_skip(fl_thrift *self, fl_thrift_field field) {
    skip(self, field.type, 0);
}

int64_t fl_thrift_number(fl_thrift *self, fl_thrift_field field) {
    if (field.type >= I16 && field.type <= I64)
        return take_zigzag(self);
    fl_thrift_skip(self, field);
    return field.type == IS_TRUE;
}

fl_bytes fl_thrift_bytes(fl_thrift *self, fl_thrift_field field) {
    if (field.type != BINARY)
        fl_thrift_skip(self, field);
    return take(self, field.type == BINARY ? take_varint(self) : 0);
}

bool fl_thrift_struct(fl_thrift *self, fl_thrift_field field) {
    if (field.type != STRUCT)
        fl_thrift_skip(self, field);
    return field.type == STRUCT;
}

size_t fl_thrift_structs(fl_thrift *self, fl_thrift_field field) {
    int items;
    fl_thrift ahead = *self;
    size_t count = field.type == LIST ? take_list(&ahead, &items) : 0;
    if (count && items == STRUCT) {
        *self = ahead;
        return count;
    }
    fl_thrift_skip(self, field);
    return 0;
}
