"""TFRecord and LMDB files for tests."""

import struct

import lmdb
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
