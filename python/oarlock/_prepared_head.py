"""An output layer made ready for decoding."""

import random
from typing import Any, NamedTuple

from oarlock import _core
from oarlock._ops.decoding import TopK
from oarlock._runtime.call import ArrayLike, Result

__all__ = ["PreparedHead"]


class Stats(NamedTuple):
    """What a head holds, and what it has done since it was last prepared."""

    bytes: int  # of its rounded copy of the weight
    tokens: int  # all that it has been given
    screened_tokens: int  # those for which it did not read the whole weight
    rescored_rows: int  # the rows of the weight that it read for those


class PreparedHead:
    """An output layer on the cpu, made ready for decoding.

    `top_k` and `sample` give exactly what those ops give on `logits(input)`, and usually read a
    fraction of the weight to do so. The head keeps a rounded copy of the weight beside the weight
    itself. Each call looks at one element of every row, and at PyTorch's count of writes, and makes
    the copy again if either differs. After any other change to the weight, make a new head.

    That check notices a training step, a merged adapter and a weight that has moved. It can miss a
    change to a few elements that PyTorch does not count, as through NumPy, `.data`, a fused
    optimizer or a tensor from `inference_mode`.

    The copy has 6 bits for each element, or 8 from a width of 2,048 on, and 16 bytes for each row.
    Integer dot products with it give every logit an upper bound. Only the rows whose bound can
    still reach the result are then scored from the true weight. `calibration` tightens the bounds
    for models with a few huge hidden dimensions, and a few dozen hidden states are enough.

    The whole weight is read for `top_p` without `top_k`, for more than 8 tokens, for a float64
    input, and for a k above 1/32 of the classes for each token. So it is for a hidden state that is
    huge or not finite, an extreme temperature, or a width above 65,536. It is also read when the
    bounds leave over a quarter of the rows. The head then skips the bounds for 32 calls, unless
    they served the call before. For a weight that is stored by columns, both fractions are eight
    times smaller.

    Args:
        linear_weight: [classes, width].
        linear_bias: [classes].
        calibration: typical hidden states, [..., width]. It changes the speed, and never a result.
        logit_scale: multiplies the logits.
        softcap: then each logit z becomes softcap * tanh(z / softcap).
    """

    def __init__(
        self,
        linear_weight: ArrayLike,
        linear_bias: ArrayLike | None = None,
        *,
        calibration: ArrayLike | None = None,
        logit_scale: float = 1.0,
        softcap: float | None = None,
    ) -> None:
        self._arrays: tuple[Any, Any, Any] = (linear_weight, linear_bias, calibration)
        self._options: dict[str, object] = {"logit_scale": logit_scale, "softcap": softcap}
        self._head: _core.PreparedHead | None = None
        self._version = self._fingerprint = 0
        self._current()

    def top_k(self, input: ArrayLike, k: int) -> Result:
        """Return the `values` and `indices` of the k largest logits of each hidden state."""
        return TopK(*self._current().top_k(input, {"k": k}))

    def sample(
        self,
        input: ArrayLike,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        min_p: float | None = None,
        seed: int | None = None,
    ) -> Result:
        """Return one int64 class for each hidden state. The options are those of `sample`."""
        options: dict[str, object] = {
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "min_p": min_p,
            "seed": random.getrandbits(63) if seed is None else seed,
        }
        return self._current().sample(input, options)

    def logits(self, input: ArrayLike) -> Result:
        """Return every logit, from the whole weight, in float32 or a wider input's type."""
        return self._current().logits(input)

    @property
    def stats(self) -> Stats:
        """The copy's size, and how much reading it has saved.

        Its fields are the copy's `bytes`, the `tokens` that the head has been given, the
        `screened_tokens` for which it did not read the whole weight, and the `rescored_rows` of the
        weight that it read for those.
        """
        return Stats(*(self._head or self._current()).stats())

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle holds the arguments alone, and is prepared when it is first used."""
        return vars(self) | {"_head": None}

    def _current(self, sample_weight: bool = True) -> _core.PreparedHead:
        """Prepare the head again if its weight is found to have changed."""
        head, version = self._head, _version_of(self._arrays[0])
        if (
            head is None
            or version != self._version
            or head.has_moved()
            or (sample_weight and head.fingerprint(False) != self._fingerprint)
        ):
            self._head = head = None  # first, so that two copies of the weight never add up
            head = _core.PreparedHead(*self._arrays, self._options)
            self._version, self._fingerprint = version, head.fingerprint(False)
            self._head = head
        return head


def _version_of(weight: Any) -> int:
    """PyTorch counts the writes to a tensor, unless it was made in inference mode."""
    is_counted = hasattr(weight, "is_inference") and not weight.is_inference()
    return weight._version if is_counted else 0
