"""From a path, a shipped study's name or a dict, to a `Study`."""

import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oneout.data import decode
from oneout.errors import Refused, suggest
from oneout.study.keys import MAX_FILE_BYTES, plain, spelled
from oneout.study.plugins import read_limited
from oneout.study.study import Study

Source = str | os.PathLike[str] | Mapping[str, Any]

_TYPOGRAPHY = str.maketrans({"“": '"', "”": '"', "‘": "'", "’": "'", "\xa0": " "})


def shipped_studies() -> dict[str, Path]:
    """By name: inside the package once installed, or at the top of a checkout."""
    package = Path(__file__).parents[1]
    folder = package / "studies" if (package / "studies").is_dir() else package.parents[1] / "studies"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        text = decode(read_limited(path, MAX_FILE_BYTES), path.name)
    except ValueError as error:
        raise Refused(str(error)) from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        try:
            return tomllib.loads(text.translate(_TYPOGRAPHY))  # pasted from a word processor
        except tomllib.TOMLDecodeError:
            raise Refused(
                f"{path}: not valid TOML: {error}. Names and formulas need quotes, numbers a decimal point, "
                "and paths forward slashes."
            ) from None


def _locate(source: str | os.PathLike[str]) -> Path:
    path = Path(source).expanduser()
    for candidate in (path, Path(f"{path}.toml"), path / "study.toml"):
        if candidate.is_file():
            return candidate
    shipped = shipped_studies()
    for name, candidate in shipped.items():
        if spelled(name) == spelled(str(source)):
            return candidate
    raise Refused(f"{source}: no such study file or shipped study. {suggest(path.stem.lower(), shipped)}")


@contextmanager
def blaming(origin: str) -> Iterator[None]:
    """Put the study's file in front of a refusal."""
    try:
        yield
    except Refused as error:
        raise Refused(f"{origin}: {error}") from None


def load_study(source: Source, draws: int | str | None = None) -> Study:
    if isinstance(source, Mapping):
        table, name, base, origin = plain(source), "study", Path.cwd(), "the study"
    else:
        path = _locate(source)
        name = (
            path.resolve().parent.name
            if path.name == "study.toml" and (path.parent / "draws.zarr").exists()
            else path.stem
        )
        table, base, origin = read_toml(path), path.parent, str(path)
    if draws is not None:
        draws = int(draws) if str(draws).isdecimal() and len(str(draws)) < 100 else draws
        table = {"draws": draws} | {key: value for key, value in table.items() if spelled(key) != "draws"}
    with blaming(origin):
        return Study(table, name, base, origin)


def stored_study(text: str, folder: Path) -> Study:
    """The study of a run folder, from the copies of its files there."""
    with blaming(str(folder / "study.toml")):
        return Study(tomllib.loads(text), folder.name, folder, str(folder / "study.toml"))
