"""A test as Arm's tools lay it out: `desc.json`, and the `.npy` files that it names."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nputwin.errors import InvalidInput

NEEDED = ("tosa_file", "ifm_name", "ifm_file", "ofm_name", "ofm_file")


class Descriptor:
    """`overrides` replace the keys of the same names. If they hold all that are needed, the file may be absent."""

    def __init__(self, path: Path, overrides: Mapping[str, Any]) -> None:
        is_needed = path.exists() or not overrides.keys() >= set(NEEDED)
        self._path, self._keys = path, (_read_json(path) if is_needed else {}) | dict(overrides)
        for key in NEEDED:
            if key not in self._keys:
                raise InvalidInput(f"{path}: has no key {key!r}, and --{key} is not given")
        self.tosa_file: str = self._keys["tosa_file"]
        if not _is_name(self.tosa_file):
            raise InvalidInput(f"{path}: tosa_file must be a file's name, not {self.tosa_file!r}")
        self.inputs, self.outputs, self.variables = map(self._files, ("ifm", "ofm", "variable"))
        requirements = self._keys.get("test_requirements")
        self.needs_bounds = isinstance(requirements, dict) and requirements.get("bounds_file_required") is True

    def _files(self, prefix: str) -> list[tuple[str, str]]:
        """Each tensor's name with its file's."""
        names, files = (self._keys.get(f"{prefix}_{part}", []) for part in ("name", "file"))
        are_lists = all(isinstance(listed, list) and all(map(_is_name, listed)) for listed in (names, files))
        if not are_lists or len(names) != len(files):
            rule = f"{prefix}_name and {prefix}_file must be lists of names, of one length"
            raise InvalidInput(f"{self._path}: {rule}, not {names!r:.200} and {files!r:.200}")
        return list(zip(names, files, strict=True))


def _is_name(item: object) -> bool:
    return isinstance(item, str) and "\0" not in item


def _read_json(path: Path) -> dict[str, Any]:
    try:
        keys = json.loads(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"{path}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path}: is not valid JSON: {error}") from None
    if not isinstance(keys, dict):
        raise InvalidInput(f"{path}: must hold a JSON object, not a {type(keys).__name__}")
    return keys
