"""torch_ragged beside its peers. Run `python -m benchmarks --help` in a clone, on Linux."""
