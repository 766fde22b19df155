"""The building blocks of a model. Each loads its own weights and computes through `Ops`."""
