"""The protobuf encoding of a Prometheus remote-write request, without compression."""

import struct

STALENESS_MARKER = struct.pack("<Q", 0x7FF0000000000002)
# Protobuf wire types.
VARINT = 0
FIXED_64 = 1
LENGTH_DELIMITED = 2


def encode_varint(number):
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def encode_field(field_number, payload, wire_type=LENGTH_DELIMITED):
    length = encode_varint(len(payload)) if wire_type == LENGTH_DELIMITED else b""
    return encode_varint(field_number << 3 | wire_type) + length + payload


def encode_label(name, value):
    return encode_field(1, name.encode()) + encode_field(2, value.encode())


def encode_sample(timestamp, value):
    encoded_value = STALENESS_MARKER if value is None else struct.pack("<d", value)
    return encode_field(1, encoded_value, FIXED_64) + encode_field(2, encode_varint(round(1000 * timestamp)), VARINT)


def encode_series(labels, samples):
    fields = [encode_field(1, encode_label(name, value)) for name, value in sorted(labels.items())]
    fields += [encode_field(2, encode_sample(timestamp, value)) for timestamp, value in samples.items()]
    return b"".join(fields)


def encode_write_request(history):
    """`history` has pairs of labels and `{Unix seconds: value}`. A value of None is a staleness marker."""
    return b"".join(encode_field(1, encode_series(labels, samples)) for labels, samples in history)
