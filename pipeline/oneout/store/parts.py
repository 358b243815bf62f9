"""Parts: the small zarr arrays that hold all results.

A part is written once in a staging folder, renamed into place, and never changed. So a kill leaves all of it
or none, writers never meet, and merging is copying. Its name holds the time and the digest of its metadata,
and its chunks carry CRC-32C, so every byte is checked.
"""

import hashlib
import json
import sys
import time
import uuid
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from oneout.arrays import Array, Indices

COMPRESSORS = (ZstdCodec(level=1), Crc32cCodec())
_CHUNK_VALUES = 2**17

Facts = dict[str, dict[str, Any]]  # cell → key → what is known
Failures = dict[tuple[str, int], str]  # (cell, draw) → reason
Gaps = dict[tuple[str, str, int], str]  # (cell, column, draw) → reason


class Damaged(Exception):
    """A part's bytes are not the ones that were written."""


@dataclass(frozen=True)
class Block:
    """Measurements: values[cell, column, draw], NaN where a column has no meaning or the draw failed."""

    cells: tuple[str, ...]
    columns: tuple[str, ...]
    draws: Indices
    values: Array
    failures: Failures
    gaps: Gaps = field(default_factory=dict)  # why a column has no value on a draw that is otherwise done


def _digest(metadata: bytes) -> str:
    return hashlib.sha256(metadata).hexdigest()[:16]


def stage(staging: Path, content: Block | Facts, origin: dict[str, Any]) -> Path:
    """Write a part under `staging`, and give its path there, which ends in its final name."""
    record: dict[str, Any] = {"origin": origin}
    if isinstance(content, Block):
        # Column 0 is all ones. zarr reads a lost chunk as NaN, and this is how that shows.
        values = np.concatenate([np.ones_like(content.values[:, :1]), content.values], axis=1)
        failures = [[cell, draw, reason] for (cell, draw), reason in content.failures.items()]
        record |= {"cells": content.cells, "columns": content.columns, "draws": content.draws.tolist()}
        gaps = defaultdict(list)
        for (cell, column, draw), reason in content.gaps.items():
            gaps[cell, column, reason].append(draw)
        record |= {"failures": failures, "gaps": [[*where, draws] for where, draws in gaps.items()]}
    else:
        values = np.ones((1, 1, 1))
        record |= {"facts": content}
    path = staging / uuid.uuid4().hex
    text = json.dumps(record, separators=(",", ":"))  # as text, since JSON proper has no NaN
    zarr.create_array(
        path,
        data=values,
        chunks=(min(len(values), max(1, _CHUNK_VALUES // values[0].size)), *values.shape[1:]),
        fill_value=np.nan,
        compressors=COMPRESSORS,
        zarr_format=3,
        chunk_key_encoding={"name": "default", "separator": "."},
        dimension_names=("cell", "column", "draw"),
        attributes={"part": text},
    )
    return path.rename(staging / f"{time.time_ns():016x}-{_digest((path / 'zarr.json').read_bytes())}")


@dataclass(frozen=True)
class Part:
    path: Path
    cells: tuple[str, ...]
    columns: tuple[str, ...]
    draws: Indices
    failures: Failures
    facts: Facts

    @classmethod
    def open(cls, path: Path) -> "Part":
        try:
            metadata = (path / "zarr.json").read_bytes()
        except FileNotFoundError:
            raise Damaged(f"{path.name} has no metadata") from None
        if not path.name.endswith(_digest(metadata)):
            raise Damaged(f"the metadata of {path.name} fails its checksum")
        record = json.loads(json.loads(metadata)["attributes"]["part"])
        return cls(
            path,
            tuple(map(sys.intern, record.get("cells", ()))),
            tuple(map(sys.intern, record.get("columns", ()))),
            np.array(record.get("draws", ()), dtype=np.intp),
            {(cell, draw): reason for cell, draw, reason in record.get("failures", ())},
            record.get("facts", {}),
        )

    def read(self, rows: slice = slice(None)) -> Array:
        """values[cell, column, draw] of these cells."""
        try:
            values = np.asarray(zarr.open_array(self.path, mode="r", zarr_format=3)[rows])
        except (FileNotFoundError, ValueError, RuntimeError) as error:  # other errors are not the bytes'
            raise Damaged(f"{self.path.name} fails its checksum") from error
        if not np.all(values[:, 0] == 1):
            raise Damaged(f"{self.path.name} has lost a chunk")
        return values[:, 1:]

    def succeeded(self, cell: str) -> Indices:
        """Positions in `draws`."""
        failed = [draw for failed_cell, draw in self.failures if failed_cell == cell]
        return np.flatnonzero(~np.isin(self.draws, failed)) if failed else np.arange(len(self.draws))
