"""Of torch_npu's contributed modules, there is `transfer_to_npu`."""
