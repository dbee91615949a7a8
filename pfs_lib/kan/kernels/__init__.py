"""CPU kernels for float32. The layers reach them through `dispatch`."""
