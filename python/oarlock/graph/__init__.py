"""Graphs of Oarlock's ops: describe a loss head once, get its gradients, and run it on Oarlock's
kernels, on OpenVINO, or as an ONNX model. docs/graphs.md is the guide.
"""

from oarlock.graph._graph import Graph
from oarlock.graph._program import Program
from oarlock.graph._value import Value

__all__ = ["Graph", "Program", "Value"]
