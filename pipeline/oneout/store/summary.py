"""summary.zarr: derived from the draws, and replaced whole."""

import hashlib
import json
import os
import warnings
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import xarray as xr
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import LocalStore, ZipStore

from oneout.store.folder import FORMAT_VERSION, RunFolder, check_version

_COMPRESSORS = (ZstdCodec(level=1), Crc32cCodec())


def _digest(dataset: xr.Dataset) -> str:
    """Catches damaged metadata, and a lost chunk, which zarr would read as NaN."""
    digest = hashlib.sha256(json.dumps(dataset.attrs, sort_keys=True).encode())
    for name, variable in sorted(dataset.variables.items()):
        about = [name, name in dataset.coords, variable.dims, variable.shape, variable.attrs]
        digest.update(json.dumps(about, sort_keys=True).encode())
        values = variable.values
        if values.dtype.kind in "OUT":
            digest.update("\0".join(values.ravel().tolist()).encode())
        else:  # with one kind of NaN
            digest.update(np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes())
    return digest.hexdigest()


def write_summary(folder: RunFolder, summary: xr.Dataset, spectrum: xr.Dataset) -> None:
    staged = folder.staging / folder.summary.name
    store = LocalStore(staged)  # zarr would take a path with "::" for a chain of URLs
    for group, dataset in ((None, summary), ("spectrum", spectrum)):
        dataset = dataset.assign_attrs(format_version=FORMAT_VERSION)
        dataset = dataset.assign_attrs(sha256=_digest(dataset))
        flat = {"name": "default", "separator": "."}  # or each chunk takes a folder for every dimension
        encoding = {
            name: {"compressors": _COMPRESSORS, "chunk_key_encoding": flat} for name in dataset.variables
        }
        dataset.to_zarr(store, group=group, mode="a", encoding=encoding, consolidated=False, zarr_format=3)
    with warnings.catch_warnings():
        # Consolidated metadata is not in zarr's specification yet, but xarray warns when it is absent.
        warnings.filterwarnings("ignore", message="Consolidated metadata")
        zarr.consolidate_metadata(store)
    if folder.summary.exists():
        folder.discard(folder.summary)
    staged.rename(folder.summary)


def archive_summary(folder: RunFolder, into: str | os.PathLike[str]) -> Path:
    """Copy the folder's summary into another as one file, whose bytes depend on the summary alone."""
    path = RunFolder(into).archive
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(file for file in folder.summary.rglob("*") if file.is_file()):
            undated = zipfile.ZipInfo(file.relative_to(folder.summary).as_posix())
            archive.writestr(undated, file.read_bytes(), zipfile.ZIP_DEFLATED)
    return path


def _store(folder: RunFolder) -> LocalStore | ZipStore:
    if folder.summary.exists():
        return LocalStore(folder.summary, read_only=True)
    return ZipStore(folder.archive, mode="r")


def read_summary(folder: RunFolder, group: str | None = None) -> xr.Dataset | None:
    """In memory; None if it is absent or damaged."""
    try:
        with closing(_store(folder)) as store:
            dataset = xr.open_zarr(store, group=group, chunks=None, consolidated=True).load()
        if dataset.attrs.pop("sha256") != _digest(dataset):
            return None
    except Exception:  # damaged metadata can make zarr and xarray raise anything
        return None
    check_version(dataset.attrs.get("format_version"), folder.summary)
    for variable in dataset.variables.values():
        variable.encoding = {}
    return dataset
