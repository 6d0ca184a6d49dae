"""A text file as plain bytes in the cache, the same however an editor saved it."""

import codecs
import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from reca_search import files
from reca_search.cache import Notify, cache_root, fill
from reca_search.errors import InputError

TEXT_FILE = "text.bin"
CHUNK_BYTES = 2**20
_PACKED = re.compile(
    rb"\x1f\x8b|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|PK\x03\x04|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]",
    re.DOTALL,
)
# Tabs, line and page breaks, and the escapes of a coloured log are part of texts.
_CONTROL_BYTES = bytes({*range(32)} - {*b"\t\n\v\f\r\x1b"})
_MOST_CONTROL = 0.01  # of the bytes; random ones have a tenth


def cache_text(path: Path, notify: Notify) -> tuple[Path, tuple[str, ...]]:
    """The folder of the text's copy, which is named by its digest, and what was changed in it.

    Runs read the copy, so an edit of the file cannot reach a study that has begun.
    """
    notes: set[str] = set()
    digest = hashlib.sha256()
    for chunk in _plain_chunks(path, notes):
        digest.update(chunk)
    folder = cache_root() / "texts" / digest.hexdigest()[:16]

    def write() -> None:
        written = hashlib.sha256()
        with files.replacing(folder / TEXT_FILE) as scratch, scratch.open("wb") as copy:
            for chunk in _plain_chunks(path, notes):
                written.update(chunk)
                copy.write(chunk)
            if written.digest() != digest.digest():
                raise InputError(f"{path} changed while it was read; try again once it is whole")

    fill(folder, folder.name, write, notify)
    return folder, tuple(sorted(notes))


def _plain_chunks(path: Path, notes: set[str]) -> Iterator[bytes]:
    """The file without a byte order mark, with LF for CRLF, and in UTF-8 if it was in UTF-16."""
    not_text = InputError(f"{path} is a binary file; a language model needs plain text")
    held = b""  # a CR at the end of a chunk, whose LF may begin the next
    try:
        with path.open("rb") as file:
            head = file.read(512)
            if _PACKED.match(head):
                raise InputError(
                    f"{path} is compressed or an archive; unpack it, and name the text"
                )
            if head.startswith(b"%PDF-"):
                raise not_text
            for chunk in _decoded(file, json.detect_encoding(head), notes):
                control = len(chunk) - len(chunk.translate(None, _CONTROL_BYTES))
                if control > 2 + _MOST_CONTROL * len(chunk):
                    raise not_text
                text = held + chunk
                held = b"\r" if text.endswith(b"\r") else b""
                plain = text.removesuffix(held).replace(b"\r\n", b"\n")
                if len(plain + held) < len(text):
                    notes.add("Its CRLF line ends are read as LF")
                yield plain
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path} is a binary file, or damaged UTF-16; save it as UTF-8") from None
    yield held


def _decoded(file: BinaryIO, encoding: str, notes: set[str]) -> Iterator[bytes]:
    """An encoding of single bytes, such as Latin-1, passes for UTF-8 and stays as it is."""
    file.seek(len(codecs.BOM_UTF8) if encoding == "utf-8-sig" else 0)
    chunks = iter(lambda: file.read(CHUNK_BYTES), b"")
    if encoding.startswith("utf-8"):
        return chunks
    notes.add(f"It is in {encoding[:6].upper()}, and is read as UTF-8")
    return (text.encode() for text in codecs.iterdecode(chunks, encoding))
