"""An error in a user's code as one phrase."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reca_search.errors import InputError

# The files of users' code that this process has run.
user_files: set[str] = set()


def describe_error(error: BaseException) -> str:
    """The error's type and message, with the line of the user's code that it came from, if any."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if frame.filename in user_files]
    where = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}: {error}{where}"


@contextmanager
def reported_as(failure: str) -> Iterator[None]:
    """Turn any other error within the block into an InputError that begins with `failure`."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{failure}: {describe_error(error)}") from error
