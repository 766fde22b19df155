"""The operations that layers are made of, implemented on the CPU kernels and in torch."""
