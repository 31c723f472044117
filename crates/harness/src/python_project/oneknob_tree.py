"""Makes Python import the project from the tree that holds this file, and from no other copy."""

from __future__ import annotations

import os
import re
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path

TREE = Path(__file__).resolve().parent.parent
PROJECT = Path.cwd().resolve()
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()


def is_installed(path: Path) -> bool:
    return "site-packages" in path.parts or "dist-packages" in path.parts


def is_standard(path: Path) -> bool:
    return STANDARD_LIBRARY in path.parents and not is_installed(path)


def in_tree(path: Path) -> Path | None:
    """The tree's own copy of a file or directory in a checkout, if it has one."""
    path = path.resolve()
    places = (path, *path.parents)
    if TREE in places or is_installed(path) or is_standard(path):
        return None
    copies = (TREE / path.relative_to(top) for top in places if (top / ".git").exists())
    return next((copy for copy in copies if copy.exists()), None)


class OwnTree:
    """An editable install points at the user's checkout. This finds the same place in the tree."""

    def __init__(self) -> None:
        roots = [PROJECT / name for name in ("src", "lib", "python", ".")]
        roots = [root for root in roots if root == PROJECT or not (root / "__init__.py").exists()]
        roots = [root for root in roots if root.is_dir()]
        self.names = {init.parent.name for root in roots for init in root.glob("*/__init__.py")}
        self.names.update(declared_name())
        sys.path[:] = [*map(str, roots), *(str(in_tree(Path(it)) or it) for it in sys.path[1:])]
        inherited = filter(None, [os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join([*map(str, roots), *inherited])

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: object = None
    ) -> ModuleSpec | None:
        if path is not None:
            return None
        if name in self.names and (own := PathFinder.find_spec(name)) and own.origin:
            return self.redirected(name, own)
        others = (it for it in sys.meta_path if it is not self and hasattr(it, "find_spec"))
        found = next(filter(None, (finder.find_spec(name, None, None) for finder in others)), None)
        return found and self.redirected(name, found)

    def redirected(self, name: str, found: ModuleSpec) -> ModuleSpec:
        if not found.has_location or not found.origin:
            return found
        if not (own := in_tree(Path(found.origin))):
            return found
        self.names.add(name)
        return spec_from_file_location(name, own) or found

    def strangers(self) -> list[str]:
        """The project's modules that came from anywhere but the tree."""
        own = [it for it in list(sys.modules.items()) if it[0].partition(".")[0] in self.names]
        files = ((name, getattr(module, "__file__", None)) for name, module in own)
        paths = ((name, Path(file).resolve()) for name, file in files if isinstance(file, str))
        return [
            f"`{name}` was imported from {path}"
            for name, path in paths
            if TREE not in path.parents and not is_standard(path)
        ]


def declared_name() -> list[str]:
    """The project's name as a module's, which finds an installed copy of a package laid out oddly."""
    files = (PROJECT / name for name in ("pyproject.toml", "setup.cfg"))
    texts = (file.read_text(errors="replace") for file in files if file.is_file())
    return [name for text in texts for name in names_in(text)]


def names_in(settings: str) -> list[str]:
    table = r"^\[(?:project|tool\.poetry|metadata)\]\s*(?:^(?!\[).*\n)*?name\s*=\s*['\"]?([\w.-]+)"
    return [name.replace("-", "_").lower() for name in re.findall(table, settings, re.MULTILINE)]
