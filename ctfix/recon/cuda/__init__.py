"""The engine for NVIDIA GPUs: Triton kernels on PyTorch's tensors."""
