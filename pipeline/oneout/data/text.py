"""From bytes to text."""

import codecs
import re

from oneout.data.limits import MAX_BYTES
from oneout.errors import Refused

# UTF-32 comes first: its little-endian mark begins with that of UTF-16.
MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
BINARY_FORMATS = {
    b"PK\x03\x04": "a spreadsheet workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x1f\x8b": "a gzip archive",
    b"PAR1\x15": "a Parquet file",
}
REMEDY = "Save it as plain text in UTF-8 (in a spreadsheet, as 'CSV UTF-8')."


def decode(content: bytes, name: str) -> str:
    """The text of a UTF-8, UTF-16, UTF-32 or Windows-1252 file, with line feeds and no byte-order mark."""
    if len(content) > MAX_BYTES:
        raise Refused(
            f"{name} has {len(content):,} bytes, and the limit is {MAX_BYTES:,}. "
            "Save a copy with only the rows and columns that you need."
        )
    for signature, kind in BINARY_FORMATS.items():
        if content.startswith(signature):
            raise Refused(f"{name} is {kind}, not text. {REMEDY}")
    text = _characters(content, name).replace("\ufeff", "").removesuffix("\x1a")  # DOS ends files with Ctrl-Z
    text = re.sub(r"\r\r?\n|\r", "\n", text)  # CR CR LF is a CR LF that was translated twice
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise Refused(f"{name}, line {line}: a zero byte shows that the file is binary or damaged. {REMEDY}")
    return text


def _characters(content: bytes, name: str) -> str:
    encoding = _evident_encoding(content)
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        if encoding is None:
            return _windows_characters(content, name)
        line = content[: error.start].decode(encoding).count("\n") + 1
        raise Refused(f"{name}, line {line}: the text stops being valid {encoding}. {REMEDY}") from None


def _windows_characters(content: bytes, name: str) -> str:
    try:
        return content.decode("cp1252")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise Refused(f"{name}, line {line}: the text is neither UTF-8 nor Windows-1252. {REMEDY}") from None


def _evident_encoding(content: bytes) -> str | None:
    """The encoding shown by a byte-order mark, or by the zero bytes that pad ASCII in wide encodings."""
    for mark, encoding in MARKS.items():
        if content.startswith(mark):
            return encoding
    head = content[:4096]
    lanes = [head[start::4] for start in range(4)]
    match [3 * lane.count(0) > len(lane) for lane in lanes]:
        case [False, _, True, True]:
            return "utf-32-le"
        case [True, True, _, False]:
            return "utf-32-be"
        case [False, True, False, True]:
            return "utf-16-le"
        case [True, False, True, False]:
            return "utf-16-be"
    return None
