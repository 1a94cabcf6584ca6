from contextlib import contextmanager

from nputwin import nnrt
from tests.support import refusal

INVALID, FORBIDDEN = nnrt.OH_NN_INVALID_PARAMETER, nnrt.OH_NN_OPERATION_FORBIDDEN


@contextmanager
def refused(code, *fragments):
    with refusal(nnrt.NNRtError, code.name, *fragments) as caught:
        yield
    assert caught.value.code is code


def parameter(model, tensor_type, data, data_type=nnrt.OH_NN_BOOL, shape=()):
    index = model.add_tensor(data_type, shape, tensor_type)
    if data is not None:
        model.set_tensor_data(index, data)
    return index
