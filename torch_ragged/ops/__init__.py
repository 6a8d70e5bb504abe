"""Tensors in, tensors out: the kernels by themselves."""
