"""The identity of a user's class or function."""

import re
from dataclasses import dataclass, field

LIBRARIES = ("torchvision", "timm")


@dataclass(frozen=True)
class CodeReference:
    """`name` in `file`, a posix path within its import root. Equal code gives equal references.

    A library's network, such as `timm:resnet18`, has the library as its `file`, and no sources.
    """

    file: str = field(compare=False)
    name: str
    digest: str

    def __str__(self) -> str:
        return f"{self.file}:{self.name}"

    @property
    def in_library(self) -> bool:
        return self.file in LIBRARIES


def is_reference(text: str) -> bool:
    """Whether a name that a user typed is `file.py:name`, or a library's as `timm:name`."""
    return bool(re.search(rf"\.py:|\b({'|'.join(LIBRARIES)}):", text))
