"""Build and run a model through OpenHarmony NNRt's life cycle."""

import numpy as np

from nputwin import nnrt

model = nnrt.Model()
flags = model.add_tensor(nnrt.OH_NN_BOOL, [-1, 3])
axis = model.add_tensor(nnrt.OH_NN_INT32, [1])
keep_dims = model.add_tensor(nnrt.OH_NN_BOOL, [], nnrt.OH_NN_REDUCE_ALL_KEEP_DIMS)
result = model.add_tensor(nnrt.OH_NN_BOOL, [-1, 1])
model.set_tensor_data(axis, [1])
model.set_tensor_data(keep_dims, True)
model.add_operation(nnrt.OH_NN_OPS_REDUCE_ALL, params=[keep_dims], inputs=[flags, axis], outputs=[result])
model.specify_inputs_and_outputs([flags], [result])
model.finish()

print(model.compile().run([np.array([[True, True, True], [True, False, True]])])[0].tolist())
