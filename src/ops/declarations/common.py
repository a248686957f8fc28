"""The operands and options that several families have."""

from .operands import Operand
from .options import Choice, Choices, Integer, OptionalReal, Real

NAN = float("nan")

REDUCTIONS = Choices("Reduction", "OAR_REDUCTION", {"none": "None", "sum": "Sum", "mean": "Mean"})
REDUCTION = Choice("reduction", REDUCTIONS, "mean")

AXIS = Integer("axis", -1)
CLASS_AXIS = Integer("axis", -1, doc="the class axis")
IGNORE_INDEX = Integer("ignore_index", -100, doc="rows with this label have loss and gradient 0")
LABEL_SMOOTHING = Real(
    "label_smoothing", 0.0, 0, 1, doc="the part of the target that is spread over all classes"
)
LOGIT_SCALE = Real("logit_scale", 1.0, doc="multiplies the logits")
SOFTCAP = OptionalReal(
    "softcap", 0.0, positive=True, doc="then each logit z becomes softcap * tanh(z / softcap)"
)
Z_LOSS = Real("z_loss", 0.0, 0, doc="adds z_loss * logsumexp(z)**2 for each kept row")
DIVISOR = OptionalReal(
    "divisor", 0.0, positive=True, doc="what the mean divides by", absent="the kept rows' weights"
)

# An input and an option of the same name are one parameter in Python.
DIVISOR_TENSOR = Operand(
    "divisor", "Scalar", "FloatOrInt", "what the mean divides by, in one element", optional=True
)
CLASS_WEIGHT = Operand("weight", "PerClass", "Float", "one weight for each class", optional=True)
LOSS = Operand("loss", "Loss", "Loss")
STATS = Operand(
    "stats",
    "RowStats",
    "Compute",
    "each row's maximum and log-sum, which speed up the gradient op; [2, rows...], in float32, or "
    "float64 for float64 inputs",
    optional=True,
)
