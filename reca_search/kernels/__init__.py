"""The CPU's kernels: fused norm and activation, and Winograd's convolution."""
