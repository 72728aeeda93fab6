"""Comparing a kernel's results, timing it, and listing the kernels that ran."""
