"""Reading the calls of a dump: their arguments, their results, and where the program made them."""

import re
from collections.abc import Iterator
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, NamedTuple

from nputwin.compare.sources.dumps.stored import read_json, reading
from nputwin.errors import InvalidInput

_CALL = re.compile(r"(Functional|Tensor|Torch|NPU|Aten|VF|Distributed)\.(.+)\.\d+\.(forward|backward)")
_MODULE = re.compile(r"Module\.(.+)\.\w+\.forward\.\d+")
_FRAME = re.compile(r"File (.+), line (\d+), in ")
_OF_A_LIBRARY = re.compile(r"[/\\](torch|torch_npu|msprobe|nputwin)[/\\]|^<")
_DEEPEST = 8


class NotDumped(Exception):
    """The dump lacks something that a call took. The message completes "Not checked, since"."""


class Call(NamedTuple):
    name: str
    namespace: str
    function: str
    is_forward: bool
    entry: dict[str, Any]
    folder: Path
    module: str
    source: str
    """The innermost line of the program's own code."""

    def described(self, part: str) -> list[dict[str, Any]]:
        """The descriptions of the tensors among its "input_args", "input_kwargs" or "output"."""
        return list(_tensors_in(self.entry.get(part)))

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        args, kwargs = self.entry.get("input_args", []), self.entry.get("input_kwargs", {})
        if not isinstance(args, list) or not isinstance(kwargs, dict):
            raise InvalidInput(f"{self.folder / 'dump.json'}: the arguments of {self.name!r} are not msprobe's")
        return self._value(args), {name: self._value(item) for name, item in kwargs.items() if name != "out"}

    def tensor(self, described: dict[str, Any]) -> Any:
        import torch

        if not isinstance(name := described.get("data_name"), str) or "\0" in name:
            raise NotDumped("only statistics of its tensors were dumped")
        with reading(path := self.folder / "dump_tensor_data" / Path(name).name):
            try:
                found = torch.load(path, map_location="cpu", weights_only=True)
            except (UnpicklingError, RuntimeError, EOFError, ValueError, KeyError, IndexError):
                raise InvalidInput("is damaged, or holds more than a tensor") from None
            if not isinstance(found, torch.Tensor) or found.layout is not torch.strided:
                raise InvalidInput(f"holds a {type(found).__name__}, not a dense tensor")
        return found.detach()

    def _value(self, item: Any, depth: int = 0) -> Any:
        import torch

        if isinstance(item, list) and depth < _DEEPEST:
            return [self._value(entry, depth + 1) for entry in item]
        match item:
            case None:
                return None
            case {"type": "torch.Tensor"}:
                return self.tensor(item)
            case {"type": "torch.dtype", "value": str(name)} if isinstance(
                dtype := vars(torch).get(name.removeprefix("torch.")), torch.dtype
            ):
                return dtype
            case {"type": "torch.device"}:
                return "cpu"
            case {"type": "torch.memory_format"}:
                return torch.preserve_format
            case {"type": "torch.Size", "value": list(extents)} if all(isinstance(n, int) for n in extents):
                return extents
            case {"type": "float", "value": "inf" | "-inf" | "nan" as text}:
                return float(text)
            case {"value": bool() | int() | float() | str() | None as plain}:
                return plain
        raise NotDumped("an argument is of a kind that the dump does not hold")


def _tensors_in(item: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    if isinstance(item, dict) and item.get("type") == "torch.Tensor":
        yield item
    elif isinstance(item, list | dict) and depth < _DEEPEST:
        for entry in item.values() if isinstance(item, dict) else item:
            yield from _tensors_in(entry, depth + 1)


def _object(path: Path, is_optional: bool = False) -> dict[str, Any]:
    with reading(path):
        found = {} if is_optional and not (path.exists() and path.stat().st_size) else read_json(path)
        if not isinstance(found, dict):
            raise InvalidInput("must hold a JSON object")
    return found


def _sources(folder: Path) -> dict[str, str]:
    """A stack is stored under a call's name, or once for a list of calls."""
    sources: dict[str, str] = {}
    for key, entry in _object(folder / "stack.json", True).items():
        match entry:
            case [list(names), list(frames)]:
                pass
            case _:
                names, frames = [key], entry if isinstance(entry, list) else []
        found = (match for frame in frames if (match := _FRAME.match(str(frame))))
        own = next((f"{match[1]}:{match[2]}" for match in found if not _OF_A_LIBRARY.search(match[1])), "")
        sources |= dict.fromkeys(map(str, names), own)
    return sources


def read_calls(path: Path) -> list[Call]:
    """In the order in which they ran. With several steps or ranks, a name starts with its folder."""
    with reading(path):
        files = [path] if path.is_file() else list(path.rglob("dump.json"))
    files.sort(key=lambda file: re.sub(r"\d+", lambda number: number[0].zfill(12), str(file)))
    if not files:
        raise InvalidInput(f"{path}: holds no dump.json of msprobe's; to compare another kind of dump, name its model")
    calls = []
    for file in files:
        if not isinstance(data := _object(file).get("data"), dict):
            raise InvalidInput(f"{file}: is not msprobe's dump.json, since it has no object 'data'")
        sources, parents = _sources(file.parent), _object(file.with_name("construct.json"), True)
        prefix = f"{file.parent.relative_to(path).as_posix()}/" if len(files) > 1 else ""
        for name, entry in data.items():
            if (call := _CALL.fullmatch(name)) and isinstance(entry, dict):
                module = _MODULE.fullmatch(str(parents.get(name)))
                where = file.parent, module[1] if module else "", sources.get(name, "")
                calls.append(Call(prefix + name, call[1], call[2], call[3] == "forward", entry, *where))
    if not calls:
        raise InvalidInput(f'{path}: holds no calls; dump with "level": "L1" or "mix"')
    return calls
