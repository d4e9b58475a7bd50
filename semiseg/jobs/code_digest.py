"""A digest of a user's own trainer, so that an edited one is never taken for the one that trained a run."""

import inspect
import sysconfig
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from semiseg.files import digest, file_digest
from semiseg.records.settings import Option

_LIBRARIES = (Path(__file__).parents[1], *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")))
_PLAIN = (int, float, str, bytes, type(None), Option)
_WITHOUT_EFFECT = ("__doc__", "__module__", "__firstlineno__")


def code_digest(method: type) -> str:
    """Of its bytecode and constants, and those of whatever of the user's it names. Comments and layout do not count."""
    return digest(_parts(method, set()))


def _parts(value: Any, seen: set[int]) -> Any:
    if isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, dict):
        return [_parts(item, seen) for item in value.items() if item[0] not in _WITHOUT_EFFECT]
    if isinstance(value, list | tuple):
        return [_parts(item, seen) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(item) for item in value if isinstance(item, _PLAIN))
    if isinstance(value, Tensor | np.ndarray):
        return value.tolist()
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _parts(value.co_consts, seen)]
    if isinstance(value, property | classmethod | staticmethod):
        return _parts(value.fget if isinstance(value, property) else value.__func__, seen)
    if id(value) in seen:
        return None
    seen.add(id(value))
    if not isinstance(value, type | FunctionType | ModuleType):  # such as a loss module, or a record of constants
        own = {name: item for name, item in getattr(value, "__dict__", {}).items() if isinstance(item, _PLAIN)}
        return _parts([type(value), own], seen)
    if isinstance(value, FunctionType):
        inner = inspect.unwrap(value)
        if _is_library(inner.__code__.co_filename):
            return value.__qualname__
        named = [inner.__globals__.get(name) for name in _names(inner.__code__)]
        named += [cell.cell_contents for cell in inner.__closure__ or ()]
        return _parts([inner.__code__, inner.__defaults__, inner.__kwdefaults__, named], seen)
    file = getattr(inspect.getmodule(value), "__file__", None)
    if getattr(value, "__module__", None) == "builtins" or (file and _is_library(file)):
        return value.__name__
    if isinstance(value, ModuleType):
        return file_digest(Path(file)) if file else value.__name__
    return _parts([value.__bases__, dict(vars(value))], seen)


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]


def _is_library(file: str) -> bool:
    return any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)
