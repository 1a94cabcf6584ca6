"""The code of one GPU thread, and what launching it takes."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from nputwin.formats import dtypes
from nputwin.formats.dtypes import DType
from nputwin.jit.compiler import Routine
from nputwin.jit.function import Index
from nputwin.jit.ir import Operand
from nputwin.jit.memory import Pointer
from nputwin.jit.target import Target
from nputwin.jit.vector import Vector, i32, intrinsic, llvm_type
from nputwin.kernels.family import Address, TiledFunction, Word
from nputwin.kernels.formula import Formula, Place

WARP = 32
_WIDEST_ACCESS = 16


class Grid(NamedTuple):
    routine: Routine
    blocks: int
    threads: tuple[int, int]


class GridRoutine(Routine, Protocol):
    def configure(self, words: Sequence[int]) -> Grid:
        """The variant and the grid for this tiling data. Every buffer starts on a multiple of 16 bytes."""


def dense_places(formula: Formula, axis: int) -> list[tuple[Address, Place]]:
    loads = [step.place for step in formula.instructions if step.place is not None and not step.operands]
    places = [*loads, *(place for _, place in formula.stores)]
    return [(x.start, x) for x in places if isinstance(x.start, Address) and x.strides[axis] == 1]


def lanes_for(formula: Formula, axis: int, extent: int, words: Sequence[int]) -> int:
    """How many elements a thread can take at once: wide loads must be aligned, and there is no partial strip."""
    places = dense_places(formula, axis)
    lanes = min(8, _WIDEST_ACCESS // max((address.dtype.itemsize for address, _ in places), default=_WIDEST_ACCESS))
    counts = [extent]
    for address, place in places:
        counts.append(words[address.position + 1] // address.dtype.itemsize)
        counts += (words[stride.position] for stride in place.strides if isinstance(stride, Word))
    return 1 if any(count % lanes for count in counts) else lanes


class Thread(TiledFunction):
    """Its one argument is the tiling data, with addresses for buffers, and then the address of the fault record."""

    address_space = 1
    aligns_strips = wants_all_passes = True
    calling_convention = "ptx_kernel"

    def __init__(self, target: Target, words: int, most_threads: int) -> None:
        super().__init__(target, [f"[{words + 1} x i64]"], "void")
        # Asking for 1,024 threads on each processor holds a thread to 64 registers, so that blocks overlap.
        self.attributes += [f'"nvvm.maxntid"="{most_threads}"', f'"nvvm.minctasm"="{1024 // most_threads}"']
        self._fault_record = Word(words)

    def read(self, word: Word) -> Vector:
        words = self.arguments[0]
        return words.like(self.builder.expression("i64", f"extractvalue {words.ir.typed}, {word.position}", words.ir))

    def pointer(self, address: Address) -> Pointer:
        return Pointer.at(
            self, self.read(Word(address.position)) + self.read(Word(address.position + 1)), address.dtype
        )

    def fail(self, fault: Word, found: Vector) -> None:
        """Record the first fault and end this thread. Later steps still run, but they check their indices too."""
        record = Pointer.at(self, self.read(self._fault_record), dtypes.int64)
        with self.when(record.compare_and_swap(0, self.read(fault), "monotonic")):
            (record + 1).store(found.to(dtypes.int64))
        self.finish()

    def finish(self, result: Index = 0) -> None:
        self.builder.terminate("ret void")

    def register(self, name: str) -> Vector:
        """A special register, such as `tid.x`."""
        value = intrinsic(self.builder, f"nvvm.read.ptx.sreg.{name}", [], "i32")
        return Vector(self.builder, value, dtypes.uint32).to(dtypes.int64)

    def barrier(self) -> None:
        intrinsic(self.builder, "nvvm.barrier0", [], "void")

    def prefetch(self, pointer: Pointer) -> None:
        """Into the second-level cache. LLVM's own intrinsic is only for the newest GPUs, though all have this."""
        self.builder.assembly("void", "prefetch.global.L2 [$0];", "l", pointer.address.ir)

    def shared(self, dtype: DType, length: int) -> Pointer:
        """An array that the block's threads share."""
        array = Operand("ptr addrspace(3)", f"@shared{len(self.builder.declarations)}")
        type_ = f"[{length} x {llvm_type(dtypes.unsigned_like(dtype))}]"
        self.builder.declarations[f"{array.name} = internal addrspace(3) global {type_} undef"] = None
        return Pointer(self, array, dtype)

    def from_partner(self, x: Vector, distance: int) -> Vector:
        """x as it is in the thread of this warp whose number differs in the bit `distance`."""

        def swap(part: Vector) -> Vector:
            arguments = (i32(-1), part.to(dtypes.uint32).ir, i32(distance), i32(WARP - 1))
            return part.like(intrinsic(self.builder, "nvvm.shfl.sync.bfly.i32", [], "i32", *arguments), dtypes.uint32)

        if x.dtype is dtypes.bool_:
            return swap(x).differs(0)
        bits = x.bitcast(dtypes.unsigned_like(x.dtype))
        low = swap(bits).to(bits.dtype)
        return (low | (swap(bits >> 32).to(bits.dtype) << 32) if x.dtype.bits == 64 else low).bitcast(x.dtype)
