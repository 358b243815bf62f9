"""The run folder: its manifest, and the renames through which every change happens."""

import dataclasses
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from oneout.errors import Refused
from oneout.files import Attachment
from oneout.layout import Layout
from oneout.store import lock, parts
from oneout.store.shelf import Shelf

FORMAT_VERSION = 1

_OWN_FILES = ("study.toml", "provenance.json", "summary.zarr", "report.html")


def _group(attributes: dict[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _clear(staging: Path) -> None:
    """Rename first, so that a straggling worker cannot shelve a part that is half deleted."""
    with suppress(OSError):
        staging = staging.rename(staging.with_name(uuid.uuid4().hex))
    shutil.rmtree(staging, ignore_errors=True)


def check_version(version: Any, where: Path) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise Refused(
            f"{where} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade oneout."
        )


class RunFolder:
    def __init__(self, path: str | os.PathLike[str], token: str | None = None) -> None:
        self.path = Path(path).expanduser()
        self.token = token or uuid.uuid4().hex  # names this writer's staging folder
        self.draws = self.path / "draws.zarr"
        self.summary = self.path / "summary.zarr"
        self.study = self.path / "study.toml"
        self.staging = self.path / ".staging" / self.token

    # Reading

    def layout(self) -> Layout:
        """The latest study's grid. The manifest is kept twice, since nothing can be read without it."""
        if not self.draws.is_dir():
            raise Refused(f"{self.path} is not a run folder: it has no draws.zarr. Check the path.")
        versions = []
        for copy in (self.draws / "zarr.json", self.draws / "manifest" / "zarr.json"):
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                attributes = json.loads(copy.read_bytes())["attributes"]
                versions.append(version := attributes["format_version"])
                text = attributes["layout"]
                if version == FORMAT_VERSION and _sha256(text) == attributes["sha256"]:
                    return Layout.from_json(json.loads(text))
        for version in versions:
            check_version(version, self.draws)
        raise Refused(
            f"{self.draws}: both copies of the manifest are damaged. Restore its zarr.json from a backup."
        )

    def samples(self) -> list[str]:
        """Every sample key that is stored, in the latest grid or not."""
        return sorted(path.name for path in self.draws.glob("n*-*") if path.is_dir())

    def part_paths(self, sample: str) -> list[Path]:
        return sorted(path for path in (self.draws / sample).glob("[0-9a-f]*-*") if path.is_dir())

    def holds(self, sample: str, part: Path) -> bool:
        """Whether this part of another folder is here too."""
        return (self.draws / sample / part.name).is_dir()

    def shelf(self, layout: Layout, sample: str, *, verify: bool = False) -> Shelf:
        return Shelf(layout, sample, self.part_paths(sample), verify=verify)

    def shelves(self, layout: Layout, *, verify: bool = False) -> Iterator[Shelf]:
        return (self.shelf(layout, sample, verify=verify) for sample in layout.cells)

    def contents_digest(self, layout: Layout) -> str:
        """Changes whenever the grid or the release does, or a part comes or goes."""
        names = [[path.name for path in self.part_paths(sample)] for sample in layout.cells]
        grid = [layout.name, layout.study, layout.bounds, layout.quantities, layout.shard]
        return _sha256(json.dumps([metadata.version("oneout"), grid, names]))

    def attachments(self) -> list[Attachment]:
        """The copies of the study's files that are sound."""
        paths = (path for path in self.path.glob("files/*/*") if path.is_file())
        found = {path: Attachment(path.name, path.read_bytes()) for path in paths}
        return [file for path, file in found.items() if file.digest == path.parent.name]

    def provenance(self) -> list[dict[str, Any]]:
        try:
            return list(json.loads((self.path / "provenance.json").read_bytes())["runs"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return []

    def in_use(self) -> bool:
        return lock.is_held(self.path)

    # Writing

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer. A refusal before `adopt` leaves no trace."""
        with lock.held(self.path):
            taken = [name for name in _OWN_FILES if (self.path / name).exists()]
            if taken and not self.draws.exists():
                raise Refused(
                    f"{self.path} has no draws.zarr to continue, and its {taken[0]} would be replaced. "
                    "Choose another --out."
                )
            try:
                self.staging.mkdir(parents=True)
                yield
            finally:
                _clear(self.staging)
                with suppress(OSError):
                    self.staging.parent.rmdir()

    def write_file(self, path: Path, content: bytes) -> None:
        """All or nothing, and on the disk before it is visible."""
        temporary = self.staging / uuid.uuid4().hex
        with open(temporary, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary.replace(path)

    def _restore(self, path: Path, content: bytes) -> None:
        if not path.exists() or path.read_bytes() != content:
            self.write_file(path, content)

    def adopt(self, layout: Layout, attachments: Iterable[Attachment]) -> None:
        """Make this the folder's study: a writer's first change. Each step leaves a folder that opens."""
        for path in list(self.staging.parent.iterdir()):
            if path != self.staging:
                _clear(path)  # what a killed writer left
        for file in attachments:
            self._restore(self.path / file.stored_as, file.content)
        text = json.dumps({field.name: getattr(layout, field.name) for field in dataclasses.fields(layout)})
        manifest = _group({"format_version": FORMAT_VERSION, "layout": text, "sha256": _sha256(text)})
        root = self.draws if self.draws.exists() else self.staging / self.draws.name
        self.write_file(root / "zarr.json", manifest)
        self.write_file(root / "manifest" / "zarr.json", manifest)
        if root != self.draws:
            root.rename(self.draws)
        self.write_file(self.study, layout.study.encode())
        for sample in self.samples():
            self._restore(self.draws / sample / "zarr.json", _group({}))

    def _shelve(self, sample: str, staged: Path) -> None:
        if not (group := self.draws / sample / "zarr.json").exists():
            self.write_file(group, _group({}))
        staged.rename(self.draws / sample / staged.name)

    def add(self, sample: str, content: parts.Block | parts.Facts, origin: dict[str, Any]) -> None:
        self._shelve(sample, parts.stage(self.staging, content, origin))

    def copy_in(self, sample: str, part: Path) -> None:
        """Raises `Damaged`. It is the copy that is checked, so a fault in copying shows too."""
        copy = self.staging / uuid.uuid4().hex / part.name
        copy.mkdir(parents=True)
        try:
            with suppress(FileNotFoundError):  # its writer has just discarded it
                for file in part.iterdir():
                    if file.is_file():
                        shutil.copyfile(file, copy / file.name)
            parts.Part.open(copy).read()
            self._shelve(sample, copy)
        finally:
            shutil.rmtree(copy.parent, ignore_errors=True)

    def discard(self, path: Path) -> None:
        shutil.rmtree(path.rename(self.staging / uuid.uuid4().hex))

    def record(self, runs: list[dict[str, Any]]) -> None:
        self.write_file(self.path / "provenance.json", json.dumps({"runs": runs}, indent=1).encode())
