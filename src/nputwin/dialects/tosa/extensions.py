"""CUSTOM, which calls an operator that a user has registered."""

from dataclasses import replace

from nputwin.dialects.tosa.rules import current_node, custom_definition, operator
from nputwin.lang.checks import require
from nputwin.lang.tensor import Tensor, cast


@operator("CUSTOM")
def call_custom(*input_list: Tensor, operator_name: str, domain_name: str, implementation_attrs: bytes) -> list[Tensor]:
    """The operator sees the declared types even in precise mode, since it may know no others."""
    node, definition = current_node(), custom_definition(domain_name, operator_name)
    passed = {"implementation_attrs": implementation_attrs} if "implementation_attrs" in definition.attributes else {}
    operands = [cast(x, declared.dtype) for x, declared in zip(input_list, node.input_types, strict=True)]
    results = definition.function(*operands, **definition.bind(replace(node, attributes=passed)))
    require(
        [x.dtype for x in results] == [declared.dtype for declared in node.output_types],
        f"{domain_name}::{operator_name} must give the outputs that the file declares",
        given=results,
        declared=list(map(str, node.output_types)),
    )
    return results
