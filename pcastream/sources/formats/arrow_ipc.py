"""An Arrow IPC stream that came in a request. What it declares is checked before any of it is decoded."""

import struct
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pcastream.errors import DataError, LimitError, quoted
from pcastream.options import format_size

_MOST_DECODED_BYTES = 1 << 28
# Places in the FlatBuffers tables of Arrow's Message.fbs.
_MESSAGE_HEADER, _DICTIONARY_DATA, _BATCH_COMPRESSION = 2, 1, 3


def read_stream(data: bytes | memoryview) -> Any:
    """The stream as a table, which shares its memory."""
    try:
        if any(map(_is_compressed, pa.ipc.MessageReader.open_stream(pa.py_buffer(data)))):
            raise DataError("The Arrow stream has compressed buffers. Send it plain, or with Content-Encoding gzip.")
        table = pa.ipc.open_stream(pa.py_buffer(data)).read_all()
        table.validate(full=True)
        size = sum(_decoded_bytes(chunk) for column in table.columns for chunk in column.chunks)
    except (pa.ArrowException, OSError, struct.error) as error:
        raise DataError(f"The body is not a whole Arrow stream: {quoted(str(error))}. Write it again.") from None
    if size > _MOST_DECODED_BYTES:
        raise LimitError(f"The Arrow stream decodes past the limit of {format_size(_MOST_DECODED_BYTES)}. Send less.")
    return table


def _is_compressed(message: Any) -> bool:
    """pyarrow does not say, and would unpack a small buffer to any size."""
    metadata = message.metadata.to_pybytes()

    def child(table: int, place: int) -> int | None:
        vtable = table - struct.unpack_from("<i", metadata, table)[0]
        size, entry = struct.unpack_from("<H", metadata, vtable)[0], 4 + 2 * place
        if entry >= size or not (offset := struct.unpack_from("<H", metadata, vtable + entry)[0]):
            return None
        return int(table + offset + struct.unpack_from("<I", metadata, table + offset)[0])

    if message.type == "schema":
        return False
    batch = child(struct.unpack_from("<I", metadata)[0], _MESSAGE_HEADER)
    if batch and message.type == "dictionary":
        batch = child(batch, _DICTIONARY_DATA)
    return b"ARROW:experimental_compression" in metadata or bool(batch and child(batch, _BATCH_COMPRESSION))


def _decoded_bytes(array: Any) -> float:
    """About its size with every cell written out, since dictionaries, views and runs store a value once for many."""
    array = getattr(array, "storage", array)
    kind, count = array.type, len(array)
    if not count or pa.types.is_primitive(kind):
        return 8 * count if pa.types.is_null(kind) else 0
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return int(np.frombuffer(array.buffers()[1], np.int32, 4 * (array.offset + count))[::4].sum(dtype=np.int64))
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        values = array.dictionary if pa.types.is_dictionary(kind) else array.values
        if pa.types.is_string(values.type) or pa.types.is_large_string(values.type):
            return count * (pc.max(pc.binary_length(values)).as_py() or 0)
        return count * (8 if pa.types.is_primitive(values.type) else max(values.nbytes, _decoded_bytes(values)))
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        return (pc.sum(array.sizes).as_py() or 0) * max(8, _decoded_bytes(array.values))
    if pa.types.is_struct(kind):
        return sum(map(_decoded_bytes, array.flatten()))
    return _decoded_bytes(array.values) if hasattr(array, "values") else 0
