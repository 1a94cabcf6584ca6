import onnx
import pytest

from nputwin.formats.dtypes import BY_NAME
from nputwin.graph.types import type_name


@pytest.mark.parametrize("dtype", [x for x in BY_NAME.values() if not x.coded], ids=str)
def test_a_type_is_spelt_as_onnx_spells_it(dtype):
    name = onnx.TensorProto.DataType.Name(onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy)).lower()
    assert type_name(dtype, ("optional", "sequence")) == f"optional(seq(tensor({name})))"
