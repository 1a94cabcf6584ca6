"""Writing LLVM's IR as text, with common and loop-invariant expressions already moved out of the way.

All control flow here is nested, so each expression's best place is known as it is written. LLVM's own passes for that
take as long as all of its code generation, and llvmlite's builder half as long again.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field


class Operand:
    """A register or a constant. `depth` counts the scopes around its definition, and `number` is a known integer."""

    __slots__ = ("depth", "name", "number", "type", "typed")

    def __init__(self, type: str, name: str, depth: int = 0, number: int | None = None) -> None:
        self.type, self.name, self.typed, self.depth, self.number = type, name, f"{type} {name}", depth, number


@dataclass
class Block:
    label: str
    lines: list[str] = field(default_factory=list)
    terminator: str = "unreachable"


@dataclass
class _Scope:
    """A loop's body, or an arm of a branch."""

    preheader: Block | None
    """A loop's. Nothing is moved out of a branch, which may be taken rarely."""
    expressions: list[str] = field(default_factory=list)


class Builder:
    """The body of one function, and the declarations that it needs."""

    def __init__(self) -> None:
        self.declarations: dict[str, None] = {}
        self._numbers, self._blocks = itertools.count(), list[Block]()
        self._scopes, self._available = [_Scope(None)], dict[str, Operand]()
        self.block = self.entry = self.start(self.new_block())

    def __str__(self) -> str:
        return "\n".join(line for x in self._blocks for line in (f"{x.label}:", *x.lines, x.terminator))

    def register(self, type: str) -> Operand:
        """A new name, which the caller defines in this scope."""
        return Operand(type, f"%v{next(self._numbers)}", len(self._scopes) - 1)

    def statement(self, text: str) -> None:
        self.block.lines.append(text)

    def instruction(self, type: str, text: str) -> Operand:
        """One that stays where it is written, since it touches memory or may trap."""
        result = self.register(type)
        self.block.lines.append(f"{result.name} = {text}")
        return result

    def expression(self, type: str, text: str, *operands: Operand, may_trap: bool = False) -> Operand:
        """One that depends on its operands alone. It is computed once, outside the loops that do not change them."""
        if (result := self._available.get(text)) is None:
            depth, block = len(self._scopes) - 1, self.block
            least = depth if may_trap else max([x.depth for x in operands])
            while depth > least and (preheader := self._scopes[depth].preheader) is not None:
                depth, block = depth - 1, preheader
            result = self._available[text] = Operand(type, f"%v{next(self._numbers)}", depth)
            self._scopes[depth].expressions.append(text)
            block.lines.append(f"{result.name} = {text}")
        return result

    def call(self, type: str, name: str, *arguments: Operand, is_pure: bool = False) -> Operand:
        self.declarations[f"declare {type} @{name}({', '.join([x.type for x in arguments])})"] = None
        text = f"call {type} @{name}({', '.join([x.typed for x in arguments])})"
        return self.expression(type, text, *arguments) if is_pure else self._effect(type, text)

    def assembly(self, type: str, code: str, constraints: str, *arguments: Operand) -> Operand:
        listed = ", ".join([x.typed for x in arguments])
        return self._effect(type, f'call {type} asm sideeffect "{code}", "{constraints}"({listed})')

    def _effect(self, type: str, text: str) -> Operand:
        if type != "void":
            return self.instruction(type, text)
        self.statement(text)
        return Operand(type, "")

    def new_block(self) -> Block:
        return Block(f"b{next(self._numbers)}")

    def start(self, block: Block) -> Block:
        self._blocks.append(block)
        self.block = block
        return block

    def terminate(self, text: str, following: Block | None = None) -> None:
        """Writing goes on in `following`, or else in a block that nothing reaches."""
        self.block.terminator = text
        self.start(following or self.new_block())

    def jump(self, target: Block, following: Block | None = None) -> None:
        self.terminate(f"br label %{target.label}", following)

    def branch(
        self, condition: Operand, then: Block, otherwise: Block, following: Block, likely: bool | None = None
    ) -> None:
        weights = (
            ""
            if likely is None
            else f', !prof !{{!"branch_weights", i32 {99 if likely else 1}, i32 {1 if likely else 99}}}'
        )
        self.terminate(f"br {condition.typed}, label %{then.label}, label %{otherwise.label}{weights}", following)

    @contextmanager
    def scope(self, preheader: Block | None = None) -> Iterator[None]:
        self._scopes.append(_Scope(preheader))
        yield
        for text in self._scopes.pop().expressions:
            del self._available[text]

    def arms(self, condition: Operand, likely: bool | None = None) -> Iterator[bool]:
        """Write the caller's loop body twice: where the condition holds, and where it does not."""
        then, otherwise, end = self.new_block(), self.new_block(), self.new_block()
        self.branch(condition, then, otherwise, then, likely)
        for holds, following in ((True, otherwise), (False, end)):
            with self.scope():
                yield holds
            self.jump(end, following)
