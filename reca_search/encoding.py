"""Printing to a terminal or a pipe whose encoding, such as ASCII or cp1252, lacks our symbols."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SPELLED = str.maketrans(
    {"α": "alpha", "β": "beta", "δ": "delta", "−": "-", "–": "-", "×": "x", "±": "+-", "…": "..."}
)


def _spell_out(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_SPELLED)
    return text.encode("ascii", "backslashreplace"), error.end


codecs.register_error(__name__, _spell_out)


@contextmanager
def any_text_printable() -> Iterator[None]:
    """Meanwhile, a character that standard output cannot encode is spelled out."""
    with ExitStack() as stack:
        if isinstance(sys.stdout, io.TextIOWrapper):
            stack.callback(sys.stdout.reconfigure, errors=sys.stdout.errors)
            sys.stdout.reconfigure(errors=__name__)
        yield
