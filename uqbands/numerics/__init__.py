"""Arrays, kernels, scaling, warps and threads."""
