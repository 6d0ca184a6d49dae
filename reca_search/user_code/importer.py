"""Imports a snapshot as a package of its own, so that modules of one name never meet."""

import builtins
import importlib
import linecache
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any

from reca_search.user_code.imports import is_installed
from reca_search.user_code.sources import Sources
from reca_search.user_code.tracebacks import user_files

_DOT = "_dot_"  # stands in a module's name for a dot in its file's, as in net.v2.py


class SnapshotImporter:
    """A finder and loader for `sys.meta_path`, of the modules under the name `package`.

    They get an `__import__` and an `import_module` by which a plain `layers` means their own.
    """

    def __init__(self, package: str, entry: str, sources: Sources) -> None:
        self.package, self.files, self.elsewhere = package, sources.files, sources.elsewhere
        self.root = sources.root or Path(package)
        parts = [part.replace(".", _DOT) for part in entry.removesuffix(".py").split("/")]
        self.entry_name = ".".join([package, *parts]).removesuffix(".__init__")
        self.folders = {str(each) for file in self.files for each in PurePosixPath(file).parents}
        # For each name that an absolute import may begin with, the package in which it lies.
        self.homes = {
            path.stem: ".".join([package, *home.parts])
            for home in reversed(PurePosixPath(entry).parents)
            for path in map(PurePosixPath, [*self.files, *self.folders])
            if path.parent == home and path.stem and not is_installed(path.stem)
        }
        self.has_plain_names = False
        self.importlib = ModuleType("importlib")
        vars(self.importlib).update(
            __getattr__=lambda name: getattr(importlib, name), import_module=self._import_module
        )

    def unload(self) -> dict[str, ModuleType]:
        """Take its modules out of `sys.modules`, so that the next import runs them again."""
        return {name: sys.modules.pop(name) for name in self._loaded()}

    @contextmanager
    def plain_names(self) -> Iterator[None]:
        """Within the block, `torch.load` too finds a class such as `layers.Net`."""
        self.has_plain_names = True
        self._add_plain_names()
        try:
            yield
        finally:
            self.has_plain_names = False
            for name, module in list(sys.modules.items()):
                is_plain = name.partition(".")[0] in self.homes
                if is_plain and module is sys.modules.get(self._private(name)):
                    del sys.modules[name]

    def _add_plain_names(self) -> None:
        for name in self._loaded():
            for top, home in self.homes.items():
                if f"{name}.".startswith(f"{home}.{top}."):
                    sys.modules.setdefault(name.removeprefix(f"{home}."), sys.modules[name])

    def _loaded(self) -> list[str]:
        return [name for name in list(sys.modules) if name.startswith(self.package)]

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, *parts = name.split(".")
        if package != self.package:
            return None
        stem = PurePosixPath(*(part.replace(_DOT, ".") for part in parts))
        file = next((f for f in (str(stem / "__init__.py"), f"{stem}.py") if f in self.files), None)
        if file is None and str(stem) not in self.folders:
            raise ModuleNotFoundError(f"No module named {'.'.join(parts)!r}", name=name)
        origin = file and str(self.elsewhere.get(file, self.root / file))
        spec = ModuleSpec(name, self, origin=origin, loader_state=file)  # type: ignore[arg-type]
        spec.has_location = file is not None
        if file != f"{stem}.py":
            spec.submodule_search_locations = [
                str(Path(origin).parent if origin else self.root / stem)
            ]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        if (file := module.__spec__.loader_state) is None:
            return
        source, path = self.files[file], module.__file__
        user_files.add(path)
        code = compile(source, path, "exec", dont_inherit=True)
        # Tracebacks, inspect and TorchScript read this. With no time in it, it is never refreshed.
        lines = [f"{line}\n" for line in decode_source(source).removesuffix("\n").split("\n")]
        linecache.cache[path] = len(source), None, lines, path
        module.__builtins__ = {**vars(builtins), "__import__": self._import}
        exec(code, vars(module))
        if self.has_plain_names:
            self._add_plain_names()

    def _private(self, name: str) -> str:
        home = self.homes.get(name.partition(".")[0])
        return f"{home}.{name}" if home else name

    def _import_module(self, name: str, package: str | None = None) -> ModuleType:
        return importlib.import_module(self._private(name), package and self._private(package))

    def _import(
        self,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        if level:
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(self._private(name), globals, locals, fromlist)
        if not fromlist:
            module = sys.modules[self._private(name.partition(".")[0])]
        return self.importlib if module is importlib else module
