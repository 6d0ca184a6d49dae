"""The class or function that a reference stands for."""

import hashlib
import importlib
import inspect
import pickle
import sys
from contextlib import AbstractContextManager, nullcontext

from reca_search.errors import InputError
from reca_search.user_code.importer import SnapshotImporter
from reca_search.user_code.process_state import preserved_process_state
from reca_search.user_code.reference import CodeReference, is_reference
from reca_search.user_code.sources import Target, live_objects, read_code, sources_of
from reca_search.user_code.tracebacks import describe_error

_importers: dict[object, SnapshotImporter] = {}


def as_reference(given: str | CodeReference | Target) -> str | CodeReference:
    """A reference for whatever stands for a user's code. Any other name stays as it is."""
    if isinstance(given, CodeReference) or (isinstance(given, str) and not is_reference(given)):
        return given
    return read_code(given)


def load(reference: CodeReference, afresh: bool = False) -> Target:
    """What `reference` names. `afresh` runs its modules again, so that they hold no old state."""
    found = live_objects.get(reference.digest)
    if found is None and reference.in_library:
        raise InputError(f"{reference} names a network, which belongs under `model`")
    if found is None and (pickled := sources_of(reference).pickled):
        found = pickle.loads(pickled)
    if found is None:
        found = getattr(_module(reference, afresh), reference.name, None)
    if not callable(found):
        raise InputError(f"{reference.file} defines no class or function named {reference.name!r}")
    if hasattr(found, "forward") and not inspect.isclass(found):
        raise InputError(f"{reference} is built already; name its class, or a function")
    return found


def plain_names(reference: CodeReference) -> AbstractContextManager[None]:
    """Within the block, a pickle finds the user's modules under the names that they import."""
    is_live = reference.digest in live_objects or sources_of(reference).pickled
    return nullcontext() if is_live else _importer(reference).plain_names()


def _importer(reference: CodeReference) -> SnapshotImporter:
    sources = sources_of(reference)
    key = reference.file, sources.root, *sorted(sources.files.items())
    if key not in _importers:
        package = f"user_code_{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}"
        _importers[key] = SnapshotImporter(package, reference.file, sources)
        sys.meta_path.insert(0, _importers[key])
    return _importers[key]


def _module(reference: CodeReference, afresh: bool) -> object:
    importer = _importer(reference)
    earlier = importer.unload() if afresh else {}
    if importer.entry_name in sys.modules:
        return sys.modules[importer.entry_name]
    try:
        with preserved_process_state(), importer.plain_names():
            return importlib.import_module(importer.entry_name)
    except (Exception, SystemExit) as error:
        importer.unload()
        if earlier:
            # It cannot run twice, as when it registers an operator. What it shares is copied.
            sys.modules.update(earlier)
            return sys.modules[importer.entry_name]
        message = f"{importer.root / reference.file} failed to import: {describe_error(error)}"
        if isinstance(error, SystemExit):
            message += (
                '. Put what a script does, such as argparse, under `if __name__ == "__main__":`'
            )
        raise InputError(message) from error
