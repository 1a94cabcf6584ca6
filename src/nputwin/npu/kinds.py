"""Annotations for arguments that are not one tensor that is only read, which is what a plain `Any` stands for.

The torch_npu stand-in makes PyTorch's schemas from these. A function's result is annotated `Any` for one tensor,
`list[Any]` for a list of them, `tuple[Any, Any]` and so on for several, and `None` for nothing.
"""

from typing import Annotated, Any

Tensors = Annotated[Any, "Tensor[]"]
Written = Annotated[Any, "Tensor(a!)"]
Ints = Annotated[Any, "SymInt[]"]
TypeCode = Annotated[Any, "int"]
