"""What a kernel family answers: whether it supports a group, and how that work is tiled and launched."""

from collections.abc import Callable, Container, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

from nputwin.errors import Error
from nputwin.formats import dtypes
from nputwin.formats.dtypes import Array, DType
from nputwin.graph.bindings import Bindings
from nputwin.graph.core import Node, Value
from nputwin.graph.dims import Dim
from nputwin.graph.types import TensorType
from nputwin.jit.compiler import Routine
from nputwin.jit.function import Function, Index
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector
from nputwin.kernels.group import Access, Group

Named = TypeVar("Named", bound=Any)


class Word(NamedTuple):
    """A place in the tiling data: a number that the code reads at launch instead of being compiled for it."""

    position: int


@dataclass(frozen=True)
class RowTable:
    """In a stride's place: the offset of each row is looked up in the table with this number."""

    number: int


class Address(NamedTuple):
    """A buffer, and the byte offset in the word after it."""

    position: int
    dtype: DType


class Strided(NamedTuple):
    """An `Access` whose strides are all read at launch."""

    address: Address
    strides: tuple[Word, ...]

    def at(self, k: "TiledFunction", position: Sequence[Vector]) -> Pointer:
        """The element at this position of the leading axes."""
        return k.pointer(self.address) + offset_of(position, list(map(k.read, self.strides[: len(position)])))


def offset_of(position: Sequence[Vector], strides: Sequence[Vector]) -> Index:
    return sum(place * stride for place, stride in zip(position, strides, strict=True))


class Fault(NamedTuple):
    """Makes the error for the value that a kernel found to be wrong."""

    describe: Callable[[int, Bindings], Error]


class Callee(NamedTuple):
    routine: Routine


@dataclass
class Tiling:
    """A launch's data as expressions, which each run turns into int64 words."""

    words: list["Dim | Value | Fault | Callee"] = field(default_factory=list)

    @classmethod
    def with_header(cls, kind: type[Named]) -> "Tiling":
        """The first words are for a routine that many launches share. They are filled last."""
        return cls([0] * len(kind._fields))

    def fill_header(self, header: Named) -> None:
        self.words[: len(header)] = header

    def word(self, content: "Dim | Fault | Callee") -> Word:
        self.words.append(content)
        return Word(len(self.words) - 1)

    def words_for(self, dims: Sequence[Dim]) -> tuple[Word, ...]:
        return tuple(map(self.word, dims))

    def named(self, sizes: Named) -> Named:
        """A named tuple of extents, as the same of words."""
        return type(sizes)(*map(self.word, sizes))

    def stride(self, stride: Dim, compiled_in: Sequence[int] = (0,)) -> Word | int:
        return stride if isinstance(stride, int) and stride in compiled_in else self.word(stride)

    def strided(self, access: Access) -> Strided:
        return Strided(self.address(access.buffer, access.offset), self.words_for(access.strides))

    def address(self, buffer: Value | None, offset: Dim) -> Address:
        assert buffer is not None
        self.words += [buffer, offset * buffer.dtype.itemsize]
        return Address(len(self.words) - 2, buffer.dtype)


class Launch(NamedTuple):
    routine: Routine
    tiling: Tiling
    tasks: Dim
    task_cost: Dim
    """Rough processor cycles."""
    scratch_bytes: Dim = 0
    """For each thread; aligned to a cache line."""


class PackedWeights(Value):
    """Constants in the order in which a kernel reads them. Tiling only describes them, and linking packs them.

    If they hold every element of `source`, `unpack` gives those back, so that weights are held once.
    """

    __slots__ = ("_sources",)

    def __init__(
        self,
        type: TensorType,
        pack: Callable[[], Array],
        source: Value | None = None,
        unpack: Callable[[Array], Array] | None = None,
    ) -> None:
        super().__init__(type, data=pack)
        self._sources: list[tuple[Value, Callable[[Array], Array]]] = []
        if source is not None and unpack is not None:
            self.also_holds(source, unpack)

    def also_holds(self, source: Value, unpack: Callable[[Array], Array]) -> None:
        self._sources.append((source, unpack))

    def pack(self, still_read: Container[Value]) -> None:
        data, sources, self._sources = self.data, self._sources, []
        for source, unpack in sources:
            if data is not None and source not in still_read:
                source.release(partial(unpack, data))


@dataclass
class Machine:
    """What tiling may depend on. `packed` holds rearranged weights, which a session's plans share while they live."""

    target: Target
    threads: int
    packed: MutableMapping[object, Value] = field(default_factory=WeakValueDictionary)


class Family(Protocol):
    """A module of `kernels`. The routines that `tile` returns emit the code."""

    NAME: str

    def supports(self, group: Group) -> str | None:
        """None if it does; otherwise the reason why not."""

    def tile(self, group: Group, machine: Machine) -> list[Launch]: ...


class Kernels(NamedTuple):
    """What a device can compile."""

    families: tuple[Family, ...]
    anchors: Mapping[str, bool]
    """The core operators that a family computes whole, and whether it fuses the elementwise work after them."""
    takes_whole: Callable[[Node], bool] = lambda node: False
    """Whether a composite is one of those anchors. Any other is inlined."""


class TiledFunction(Function):
    """A function that reads tiling data, on any device."""

    def read(self, word: Word) -> Vector:
        raise NotImplementedError

    def pointer(self, address: Address) -> Pointer:
        raise NotImplementedError

    def fail(self, fault: Word, found: Vector) -> None:
        raise NotImplementedError

    def row_offset(self, table: RowTable, row: Vector) -> Vector:
        raise NotImplementedError

    def read_named(self, words: Named) -> Named:
        return type(words)(*map(self.read, words))

    def number(self, word: Word | int) -> Index:
        return word if isinstance(word, int) else self.read(word)


class CpuFunction(TiledFunction):
    """It returns 0, or the number of a fault."""

    def __init__(self, target: Target, arguments: int) -> None:
        super().__init__(target, arguments)
        tiling, bases, _, self._scratch = self.arguments[:4]
        self._tiling, self._bases = (Pointer.at(self, address, dtypes.int64) for address in (tiling, bases))

    def read(self, word: Word) -> Vector:
        return (self._tiling + word.position).load_fixed()

    def pointer(self, address: Address) -> Pointer:
        return Pointer.at(
            self, self.base(self.read(Word(address.position))) + self.read(Word(address.position + 1)), address.dtype
        )

    def base(self, buffer: Vector) -> Vector:
        return (self._bases + buffer).load_fixed()

    def address_of(self, position: Index) -> Vector:
        """Of a word of the tiling data."""
        return (self._tiling + position).address

    def scratch(self, dtype: DType, offset_bytes: Index = 0) -> Pointer:
        return Pointer.at(self, self._scratch + offset_bytes, dtype)

    def fail(self, fault: Word, found: Vector) -> None:
        """End the run here."""
        self.scratch(dtypes.int64).store(found.to(dtypes.int64))
        self.finish(self.read(fault))


class Kernel(CpuFunction):
    """A function that the CPU's scheduler calls for one task.

    `previous` is the task of this launch that last used the same scratch if that is an earlier one, or else -1.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target, 5)
        _, _, self.task, _, self.previous = self.arguments

    def header(self, kind: type[Named]) -> Named:
        """The first words of the tiling data, as this named tuple."""
        return kind(*(self.read(Word(position)) for position in range(len(kind._fields))))
