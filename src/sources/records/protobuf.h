/* Protocol buffers on the wire: a message is a run of fields, each a varint that holds its number
 * and its wire type, and then its value. Groups, which no format here uses, count as damage. */
#ifndef FL_SOURCES_RECORDS_PROTOBUF_H
#define FL_SOURCES_RECORDS_PROTOBUF_H

#include "sources/varint.h"

typedef enum fl_wire_type {
    FL_WIRE_VARINT = 0,
    FL_WIRE_FIXED64 = 1,
    FL_WIRE_BYTES = 2, /* also a message, or a packed list */
    FL_WIRE_FIXED32 = 5,
} fl_wire_type;

typedef struct fl_wire_field {
    uint64_t number;
    fl_wire_type type;
    uint64_t integer; /* of a varint */
    fl_bytes bytes;   /* of any type, so that one item of a list reads as a packed list does */
} fl_wire_field;

/* Takes a field off the front of *rest. False if that is malformed. */
static inline bool fl_wire_take_field(fl_bytes *rest, fl_wire_field *out) {
    uint64_t tag, size_bytes;
    if (!fl_take_varint(rest, FL_MAX_VARINT_BYTES, &tag) || tag < 8 || tag > UINT32_MAX)
        return false;
    *out = (fl_wire_field){tag >> 3, (fl_wire_type)(tag & 7), 0, *rest};
    switch (tag & 7) {
    case FL_WIRE_VARINT:
        if (!fl_take_varint(rest, FL_MAX_VARINT_BYTES, &out->integer))
            return false;
        out->bytes.size -= rest->size;
        return true;
    case FL_WIRE_BYTES:
        if (!fl_take_varint(rest, FL_MAX_VARINT_BYTES, &size_bytes))
            return false;
        break;
    case FL_WIRE_FIXED32:
        size_bytes = 4;
        break;
    case FL_WIRE_FIXED64:
        size_bytes = 8;
        break;
    default:
        return false;
    }
    if (size_bytes > rest->size)
        return false;
    out->bytes = (fl_bytes){rest->data, size_bytes};
    *rest = (fl_bytes){rest->data + size_bytes, rest->size - size_bytes};
    return true;
}

#endif
