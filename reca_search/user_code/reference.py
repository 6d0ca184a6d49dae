"""The identity of a user's class or function."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class CodeReference:
    """`name` in `file`, a posix path within its import root. Equal code gives equal references."""

    file: str = field(compare=False)
    name: str
    digest: str

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"


def is_reference(text: str) -> bool:
    """Whether a name that a user typed points into a file, as `file.py:name` does."""
    return ".py:" in text
