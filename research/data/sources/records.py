"""Random access to the shards that TFDS writes, without TensorFlow."""

import functools
import os
import struct
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from research.base.errors import UserError

_OPEN_SHARDS = 128


class Records:
    """The records that some TFDS file instructions name, as one sequence."""

    def __init__(self, shards: Sequence[Any], file_format: str) -> None:
        if file_format not in _READERS:
            raise UserError(f"This set is stored as {file_format}. Prepare it as array_record.")
        self.paths = list(dict.fromkeys(shard.filename for shard in shards))
        numbers = {path: number for number, path in enumerate(self.paths)}
        # (shard number, record number in the shard)
        self.places = np.array(
            [(numbers[s.filename], s.skip + i) for s in shards for i in range(s.take)], np.int32
        ).reshape(-1, 2)
        reader, kept = _READERS[file_format]
        self._open = functools.lru_cache(kept)(reader)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, number: int) -> bytes:
        shard, record = self.places[number].tolist()
        return self._open(self.paths[shard]).read(record)


class _ArrayRecordShard:
    def __init__(self, path: str) -> None:
        from array_record.python.array_record_module import ArrayRecordReader

        self._reader = ArrayRecordReader(path, "readahead_buffer_size:0")
        self._lock = threading.Lock()

    def read(self, record: int) -> bytes:
        with self._lock:
            return self._reader.read([record])[0]


class _TFRecordShard:
    """Each record is an 8-byte length, a 4-byte checksum, the content, and another checksum."""

    def __init__(self, path: str) -> None:
        self._path, spans = path, []
        with open(path, "rb") as file:
            while header := file.read(12):
                (length,) = struct.unpack("<Q4x", header)
                spans.append((file.tell(), length))
                file.seek(length + 4, os.SEEK_CUR)
        self._spans = np.array(spans)

    def read(self, record: int) -> bytes:
        start, length = self._spans[record].tolist()
        with open(self._path, "rb", buffering=0) as file:
            file.seek(start)
            return file.read(length)


# The reader, and how many to keep: an ArrayRecord reader holds its file open.
_READERS: dict[str, tuple[Any, int | None]] = {
    "array_record": (_ArrayRecordShard, _OPEN_SHARDS),
    "tfrecord": (_TFRecordShard, None),
}
