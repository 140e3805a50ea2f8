"""The operations on an NVIDIA GPU: cuBLAS for the products, and Triton for what lies between."""
