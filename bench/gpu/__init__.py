"""The CUDA back end beside its peers. `./dev gpu` runs it; docs/cuda.md has the method."""
