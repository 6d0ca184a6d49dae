"""The class or function that a reference stands for."""

import hashlib
import importlib
import inspect
import sys

from reca_search.errors import InputError
from reca_search.user_code.importer import SnapshotImporter
from reca_search.user_code.process_state import preserved_process_state
from reca_search.user_code.reference import CodeReference, is_reference
from reca_search.user_code.sources import Target, live_objects, read_code, sources_of
from reca_search.user_code.tracebacks import describe_error

_importers: dict[str, SnapshotImporter] = {}


def as_reference(given: str | CodeReference | Target) -> str | CodeReference:
    """A reference for whatever stands for a user's code. Any other name stays as it is."""
    if isinstance(given, CodeReference) or (isinstance(given, str) and not is_reference(given)):
        return given
    return read_code(given)


def load(reference: CodeReference, afresh: bool = False) -> Target:
    """What `reference` names. `afresh` runs its modules again, so that they hold no old state."""
    found = live_objects.get(reference.digest)
    if found is None:
        found = getattr(_module(reference, afresh), reference.name, None)
    if not callable(found):
        raise InputError(f"{reference.file} defines no class or function named {reference.name!r}")
    if hasattr(found, "forward") and not inspect.isclass(found):
        raise InputError(f"{reference} is built already; name its class, or a function")
    return found


def _module(reference: CodeReference, afresh: bool) -> object:
    sources = sources_of(reference)
    package = (
        "user_code_" + hashlib.sha256(repr((reference.file, sources)).encode()).hexdigest()[:16]
    )
    if package not in _importers:
        _importers[package] = SnapshotImporter(package, reference.file, sources)
        sys.meta_path.insert(0, _importers[package])
    importer = _importers[package]
    earlier = importer.unload() if afresh else {}
    if importer.entry_name in sys.modules:
        return sys.modules[importer.entry_name]
    try:
        with preserved_process_state():
            return importlib.import_module(importer.entry_name)
    except (Exception, SystemExit) as error:
        importer.unload()
        if earlier:
            # It cannot run twice, as when it registers an operator. `models.own` copies its state.
            sys.modules.update(earlier)
            return sys.modules[importer.entry_name]
        message = f"{importer.root / reference.file} failed to import: {describe_error(error)}"
        if isinstance(error, SystemExit):
            message += (
                '. Put what a script does, such as argparse, under `if __name__ == "__main__":`'
            )
        raise InputError(message) from error
