"""The list of the files that reca-search wrote in a study folder. No other is ever deleted."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from reca_search import files

FILE_NAME = "written-by-reca-search.txt"


class Ledger:
    """One relative path a line, oldest first. `known` are ours from before there was a list."""

    def __init__(self, folder: Path, known: Iterable[Path] = ()) -> None:
        self._folder, self._file = folder, folder / FILE_NAME
        self._known = [path.relative_to(folder).as_posix() for path in known]
        text = self._file.read_text("utf-8", "replace") if self._file.exists() else ""
        self._listed = dict.fromkeys(text.splitlines())

    def __contains__(self, path: Path) -> bool:
        name = path.relative_to(self._folder).as_posix()
        return name in self._listed or name in self._known

    def add(self, *paths: Path) -> None:
        """List files before they are written, so that a kill leaves none unlisted."""
        names = [*self._known, *(path.relative_to(self._folder).as_posix() for path in paths)]
        if new := dict.fromkeys(name for name in names if name not in self._listed):
            self._folder.mkdir(parents=True, exist_ok=True)
            # Appending lets `report` add its files while a study runs. Each line begins with its
            # newline, so a line that a full disk cut off does not swallow the next.
            with files.naming(self._file), self._file.open("a", encoding="utf-8") as file:
                file.write("".join(f"\n{name}" for name in new))
            self._listed |= new

    def delete_all(self) -> None:
        """Delete the files, newest first, and any folder that this leaves empty."""
        self.add()
        inside = self._folder.resolve()
        for name in reversed(self._listed):
            path = self._folder / name
            if path.is_file() and path.parent.resolve().is_relative_to(inside):
                path.unlink()
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self._folder / parent).rmdir()
        files.write(self._file, "")
        self._known, self._listed = [], {}
