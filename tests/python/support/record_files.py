"""TFRecord and LMDB files for tests."""

import struct

import lmdb
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from tfrecord import example_pb2
from tfrecord.writer import TFRecordWriter

KINDS = {bytes: "bytes_list", float: "float_list", int: "int64_list"}


def example(**features):
    message = example_pb2.Example()
    for name, values in features.items():
        feature = message.features.feature[name]
        if values:
            getattr(feature, KINDS[type(values[0])]).value.extend(values)
    return message.SerializeToString(deterministic=True)


def record_header(size_bytes):
    size = struct.pack("<Q", size_bytes)
    return size + TFRecordWriter.masked_crc(size)


def framed(record):
    return record_header(len(record)) + record + TFRecordWriter.masked_crc(record)


def write_lmdb(path, records, database=None, **options):
    with lmdb.open(str(path), map_size=1 << 26, sync=False, max_dbs=4, **options) as environment:
        handle = environment.open_db(database)
        with environment.begin(handle, write=True) as transaction:
            for key, value in records.items():
                if value is None:
                    transaction.delete(key)
                else:
                    transaction.put(key, value)
    return path


def datum_class(packed):
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto")
    message = file.message_type.add(name="Datum")
    types = {"data": "TYPE_BYTES", "float_data": "TYPE_FLOAT", "encoded": "TYPE_BOOL"}
    names = ["channels", "height", "width", "data", "label", "float_data", "encoded"]
    for number, name in enumerate(names, 1):
        field = message.field.add(name=name, number=number, type=types.get(name, "TYPE_INT32"))
        if name == "float_data":
            field.label, field.options.packed = field.LABEL_REPEATED, packed
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Datum"))


Datum = datum_class(packed=False)


def of_pixels(pixels, label=0):
    height, width, channels = pixels.shape
    planes = pixels.transpose(2, 0, 1).tobytes()
    return Datum(channels=channels, height=height, width=width, data=planes, label=label)


def write_datums(path, datums):
    return write_lmdb(
        path, {b"%08d" % i: datum.SerializeToString() for i, datum in enumerate(datums)}
    )
