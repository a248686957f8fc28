"""Oarlock beside its peers. docs/performance.md describes the method."""

import logging

# Where a CUDA toolkit has no GPU, torch.compile warns of it in the middle of the tables.
logging.getLogger("torch.utils.cpp_extension").addFilter(
    lambda record: "No CUDA runtime" not in str(record.msg)
)
