"""The packed forms of puts, results and hits, as nearby.proto lays them out.

They spare Python a protobuf object for each record. Their names are raw bytes, where those of the
messages are text in which a byte that is not UTF-8 is the character U+10FF00 + byte.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from struct import Struct
from struct import error as StructError
from typing import Any

from . import _values
from .errors import InvalidError
from .model import Attributes, Hit, Outcome, Point, Written

_COLLECTION, _ATTRIBUTES, _TTL, _OBSERVED_AT, _REQUEST_ID, _PERSIST = (1 << n for n in range(6))
_FALSE, _TRUE, _NUMBER, _TEXT = range(4)
_HAS_PREVIOUS = 128
_NAME_BYTES_MAX = 255

_U32, _U64, _F64 = Struct("<I"), Struct("<Q"), Struct("<d")
_TAGGED_U32, _TAGGED_F64 = Struct("<BI"), Struct("<Bd")
_PUT, _HIT, _POINT = Struct("<BddI"), Struct("<dddQI"), Struct("<dd")

_ESCAPES = re.compile("[\udc80-\udcff\U0010ff80-\U0010ffff]")
_UNESCAPED = {0x10FF00 + byte: 0xDC00 + byte for byte in range(128, 256)}
_OUTCOMES = list(Outcome)
_WRITTEN = [None, *(Written(outcome, None) for outcome in _OUTCOMES)]

# Builds a named tuple without a call to its `__new__`, which is Python code.
_new: Any = tuple.__new__

# The flags of a put, and the fields that follow its attributes.
PutOptions = tuple[int, bytes]


def raw_name(text: str) -> bytes:
    return (text if text.isascii() else text.translate(_UNESCAPED)).encode(errors="surrogateescape")


def text_name(raw: bytes) -> str:
    if raw.isascii():
        return raw.decode()

    def escape(found: re.Match[str]) -> str:
        return "".join(chr(0x10FF00 + byte) for byte in found[0].encode(errors="surrogateescape"))

    return _ESCAPES.sub(escape, raw.decode(errors="surrogateescape"))


def put_options(
    ttl_ms: int | None,
    persist: bool,
    condition: int,
    observed_at_ms: int | None = None,
    request_id: str | None = None,
) -> PutOptions:
    flags, tail = condition << 6 | (_PERSIST if persist else 0), b""
    if ttl_ms is not None:
        flags, tail = flags | _TTL, _U64.pack(ttl_ms)
    if observed_at_ms is not None:
        flags, tail = flags | _OBSERVED_AT, tail + _U64.pack(observed_at_ms)
    if request_id is not None:
        flags, tail = flags | _REQUEST_ID, tail + _sized(raw_name(request_id))
    return flags, tail


def put(
    options: PutOptions,
    id: object,
    lat: float,
    lon: float,
    attributes: Mapping[str, Any] | None = None,
) -> bytes:
    """A put that takes its collection from the one before."""
    flags, tail = options
    raw = id.encode() if type(id) is str and id.isascii() else raw_name(_values.name(id))
    if attributes is not None:
        flags, tail = flags | _ATTRIBUTES, _sized(_pack_attributes(attributes)) + tail
    try:
        return _PUT.pack(flags, lat, lon, len(raw)) + raw + tail
    except StructError:
        return _PUT.pack(flags, *_values.lat_lon((lat, lon), "point"), len(raw)) + raw + tail


def put_id(put: bytes) -> bytes:
    return put[_PUT.size : _PUT.size + _PUT.unpack_from(put)[3]]


def puts(collection: str, puts: list[bytes]) -> bytes:
    first = puts[0]
    at = _PUT.size + len(put_id(first))
    head = bytes([first[0] | _COLLECTION]) + first[1:at] + _sized(raw_name(collection)) + first[at:]
    return b"".join([head, *puts[1:]])


def results(packed: bytes) -> Iterator[Written | None]:
    """`None` stands for a write that failed."""
    at, end = 0, len(packed)
    while at < end:
        code = packed[at]
        if code < _HAS_PREVIOUS:
            yield _WRITTEN[code]
            at += 1
        else:
            previous = _new(Point, _POINT.unpack_from(packed, at + 1))
            yield _new(Written, (_OUTCOMES[code - _HAS_PREVIOUS - 1], previous))
            at += 1 + _POINT.size


def hits(packed: bytes) -> Iterator[Hit]:
    head, length, head_size = _HIT.unpack_from, _U32.unpack_from, _HIT.size
    at, end = 0, len(packed)
    while at < end:
        lat, lon, distance_m, written_at_ms, size = head(packed, at)
        at += head_size + size
        raw = packed[at - size : at]
        (size,) = length(packed, at)
        at += 4 + size
        attributes = _attributes(packed[at - size : at]) if size else {}
        id = raw.decode() if raw.isascii() else text_name(raw)
        yield _new(Hit, (id, lat, lon, distance_m, attributes, written_at_ms))


def _sized(raw: bytes) -> bytes:
    return _U32.pack(len(raw)) + raw


@lru_cache(256)
def _layout(names: tuple[str, ...]) -> list[tuple[str, bytes]]:
    """The names in order, each with its packed form. Code points sort as their UTF-8 does."""
    for name in names:
        if not isinstance(name, str) or not 0 < len(name.encode()) <= _NAME_BYTES_MAX:
            fault = f"the name {name!r:.80} is not text of 1 to {_NAME_BYTES_MAX} bytes"
            raise InvalidError(fault, "attributes")
    return [(name, bytes([len(name.encode())]) + name.encode()) for name in sorted(names)]


def _pack_attributes(attributes: Mapping[str, Any]) -> bytes:
    parts: list[bytes] = []
    for name, packed_name in _layout(tuple(attributes)):
        value = attributes[name]
        kind = type(value)
        if value is None:
            continue
        if not (kind is str or (kind in (int, float) and abs(value) <= _values.EXACT_MAX)):
            value = _values.value(value, name)
        if isinstance(value, str):
            raw = value.encode()
            parts += (packed_name, _TAGGED_U32.pack(_TEXT, len(raw)), raw)
        elif value is True or value is False:
            parts += (packed_name, bytes([_TRUE if value else _FALSE]))
        else:
            parts += (packed_name, _TAGGED_F64.pack(_NUMBER, value))
    return b"".join(parts)


def _attributes(packed: bytes) -> Attributes:
    attributes: Attributes = {}
    at, end = 0, len(packed)
    while at < end:
        start, at = at + 1, at + 2 + packed[at]
        name, tag = packed[start : at - 1].decode(), packed[at - 1]
        if tag == _TEXT:
            start, at = at + 4, at + 4 + _U32.unpack_from(packed, at)[0]
            attributes[name] = packed[start:at].decode()
        elif tag == _NUMBER:
            attributes[name] = _values.number(_F64.unpack_from(packed, at)[0])
            at += _F64.size
        else:
            attributes[name] = tag == _TRUE
    return attributes
