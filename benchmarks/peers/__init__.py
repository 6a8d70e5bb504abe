"""The other ways to get the same batches, each used in its fastest columnar way."""
