"""Read Arrow IPC files and streams: Feather 2, and the data files of Hugging Face's `save_to_disk`."""

import os
import struct
from collections.abc import Iterator

import polars as pl
import pyarrow as pa  # type: ignore[import-untyped]

from nbtui.corpus.formats.parquet.arrow_types import convert_to_frame, count_expanded_bytes
from nbtui.corpus.formats.parquet.reader import MIN_VALUE_BYTES, ColumnarTable
from nbtui.corpus.sources.byte_stream import DataFile, check_compression_ratio
from nbtui.corpus.table import ReadOptions, Table

_FILE_SIGNATURE = b"ARROW1"
# Field indices in the FlatBuffers tables of Arrow's File.fbs and Message.fbs.
_FOOTER_DICTIONARIES = 2
_FOOTER_RECORD_BATCHES = 3
_MESSAGE_HEADER = 2
_DICTIONARY_BATCH_DATA = 1
_BATCH_NODES = 1
_BATCH_BUFFERS = 2
_BATCH_COMPRESSION = 3
# The structs in their vectors.
_BLOCK_FORMAT = "<qi4xq"  # offset, metadata length, body length
_FIELD_NODE_FORMAT = "<qq"  # length, null count
_BUFFER_FORMAT = "<qq"  # offset, length


class ArrowTable(ColumnarTable):
    """An Arrow IPC file or stream."""

    format_name = "Arrow"

    def _read_footer(self) -> None:
        self._stream.seek(0)
        self._is_file_format = self._stream.read(len(_FILE_SIGNATURE)) == _FILE_SIGNATURE
        decoded_bytes = 0
        try:
            for message in self._iter_messages():
                decoded_bytes += _count_decoded_bytes(message)
                check_compression_ratio(decoded_bytes, self.file.size)
        except (struct.error, EOFError) as error:
            raise OSError("it is damaged or cut short") from error
        self._schema = self._open_reader().schema
        self._metadata = self._schema.metadata or {}
        self._row_count = 0
        expanded_bytes = 0
        for batch in self._iter_record_batches():
            self._row_count += batch.num_rows
            expanded_bytes += sum(map(count_expanded_bytes, batch.columns))
            check_compression_ratio(expanded_bytes, self.file.size)

    def _iter_frames(self, row_count: int) -> Iterator[pl.DataFrame]:
        if not self._row_count:
            yield convert_to_frame(pa.RecordBatch.from_pylist([], self._schema))
        for batch in self._iter_record_batches():
            for start in range(0, batch.num_rows, row_count):
                yield convert_to_frame(batch.slice(start, row_count))

    def _open_reader(self) -> pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
        self._stream.seek(0)
        return pa.ipc.open_file(self._stream) if self._is_file_format else pa.ipc.open_stream(self._stream)

    def _iter_record_batches(self) -> Iterator[pa.RecordBatch]:
        reader = self._open_reader()
        batches = map(reader.get_batch, range(reader.num_record_batches)) if self._is_file_format else reader
        return map(self._validate_batch, batches)

    def _iter_messages(self) -> Iterator[pa.Message]:
        """Yield the messages that Arrow would decode, without decompressing them."""
        stream = self._stream
        if not self._is_file_format:
            stream.seek(0)
            yield from pa.ipc.MessageReader.open_stream(stream)
            return
        self._open_reader()  # This verifies the footer.
        footer_end = stream.seek(-len(_FILE_SIGNATURE) - 4, os.SEEK_END)
        footer_size = int.from_bytes(stream.read(4), "little")
        stream.seek(footer_end - footer_size)
        footer = _FlatBufferTable(stream.read(footer_size), 0)
        for field_index in (_FOOTER_DICTIONARIES, _FOOTER_RECORD_BATCHES):
            for offset, _, _ in footer.read_structs(field_index, _BLOCK_FORMAT):
                stream.seek(offset)
                yield pa.ipc.read_message(pa.PythonFile(stream, "r"))


class _FlatBufferTable:
    """The FlatBuffers table to which the offset at `reference_position` in `content` refers."""

    def __init__(self, content: bytes, reference_position: int) -> None:
        self._content = content
        self._position = self._follow_reference(reference_position)

    def find_field(self, field_index: int) -> int | None:
        """Return the position of a field, or None if it is absent."""
        vtable_position = self._position - self._read_integer("<i", self._position)
        entry_offset = 4 + 2 * field_index
        if entry_offset >= self._read_integer("<H", vtable_position):
            return None
        field_offset = self._read_integer("<H", vtable_position + entry_offset)
        return self._position + field_offset if field_offset else None

    def read_table(self, field_index: int) -> _FlatBufferTable:
        position = self.find_field(field_index)
        if position is None:
            raise OSError("a message has no record batch")
        return _FlatBufferTable(self._content, position)

    def read_structs(self, field_index: int, struct_format: str) -> list[tuple[int, ...]]:
        position = self.find_field(field_index)
        if position is None:
            return []
        start = self._follow_reference(position) + 4
        end = start + self._read_integer("<I", start - 4) * struct.calcsize(struct_format)
        return list(struct.iter_unpack(struct_format, self._content[start:end]))

    def _follow_reference(self, position: int) -> int:
        return position + self._read_integer("<I", position)

    def _read_integer(self, integer_format: str, position: int) -> int:
        return int(struct.unpack_from(integer_format, self._content, position)[0])


def read_arrow(file: DataFile, options: ReadOptions, require_labels: bool) -> Table:
    """Return the table in `file`, which has an Arrow signature. Raise `InputError` if it is corrupt."""
    return ArrowTable(file)


def _count_decoded_bytes(message: pa.Message) -> int:
    """Return the size that `message` declares for its values, which pyarrow reveals only by decoding them."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    batch = _FlatBufferTable(message.metadata.to_pybytes(), 0).read_table(_MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = batch.read_table(_DICTIONARY_BATCH_DATA)
    value_count = sum(max(length, 0) for length, _ in batch.read_structs(_BATCH_NODES, _FIELD_NODE_FORMAT))
    buffer_bytes = 0
    if batch.find_field(_BATCH_COMPRESSION) is not None:
        for offset, length in batch.read_structs(_BATCH_BUFFERS, _BUFFER_FORMAT):
            if length:  # A buffer starts with its decompressed size, or -1 if it is not compressed.
                buffer_bytes += max(struct.unpack_from("<q", message.body, offset)[0], 0)
    return max(value_count * MIN_VALUE_BYTES, buffer_bytes)
