"""Digests of a user's code that comments, docstrings and formatting do not change."""

import ast
import inspect
import os
import site
import sys
import sysconfig
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from reelcache.seals import digest

_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def class_digest(cls: type) -> str | None:
    """Of the class and of those of its bases that are not reelcache's, or ``None`` if their source is not at hand."""
    try:
        return digest([_bare(ast.parse(textwrap.dedent(inspect.getsource(one)))) for one in _own_classes(cls)])
    except (OSError, TypeError, SyntaxError):
        return None


def modules_digest(cls: type) -> str | None:
    """Likewise of their modules, and of all that those import other than installed libraries. Nothing is imported."""
    try:
        waiting = {one.__module__: Path(inspect.getfile(one)) for one in _own_classes(cls)}
        packages, code = {name.partition(".")[0] for name in waiting}, {}
        while waiting:
            name, file = waiting.popitem()
            tree = ast.parse(file.read_bytes())
            code[name] = _bare(tree)
            package = name if file.name == "__init__.py" else name.rpartition(".")[0]
            for imported in set(_imports(tree, package)) - code.keys():
                found = _file_of(imported)
                if found and (imported.partition(".")[0] in packages or not _is_installed(found)):
                    waiting[imported] = found
    except (OSError, TypeError, SyntaxError, ValueError):
        return None
    return digest(sorted(code.items()))


def _own_classes(cls: type) -> list[type]:
    others = {"reelcache", *sys.stdlib_module_names}
    return [one for one in cls.__mro__ if one.__module__.partition(".")[0] not in others]


def _bare(tree: ast.Module) -> str:
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            node.body = node.body[1:]
    return ast.unparse(tree)


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    """The full names of what may be modules."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _file_of(module: str) -> Path | None:
    folders, spec = sys.path, None
    for part in module.split("."):
        spec = None if part == "reelcache" else PathFinder.find_spec(part, folders)
        if spec is None:
            return None
        # A package without an __init__.py works out its folders lazily, which needs its parent to be imported.
        folders = [os.path.join(folder, part) for folder in folders] if spec.submodule_search_locations else []
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _is_installed(file: Path) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(file.is_relative_to(folder) for folder in folders)
