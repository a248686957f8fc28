"""The Gumbel noise of `sample`, for a matrix with a row for each draw."""

from oarlock._adapter import Tensor
from oarlock._foreign.library import Library

_SEED_STEP = 0x9E3779B97F4A7C15
_MIXERS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_ROUNDS = 13


def from_generator(library: Library, like: Tensor) -> Tensor:
    """One float32 has 24 random bits, too few for rare classes, so a second one refines it."""
    coarse = (library.uniform(like) * 2.0**24).floor()
    fine = library.uniform(like).clip(2.0**-25, 1 - 2.0**-24)
    return _gumbel(library, (coarse + fine) * 2.0**-24, (2.0**24 - coarse - fine) * 2.0**-24)


def from_seed(
    library: Library, like: Tensor, classes: Tensor, seed: int, added: Tensor | None
) -> Tensor:
    """The kernels' own noise for these classes, so that a seed gives the same draw anywhere."""
    bits = _Bits(library, like)
    state = bits.of(seed) if added is None else bits.of(seed) + added.reshape([])
    rows = library.arange(like, like.shape[0]).unsqueeze(1)
    key = bits.split_mix(state + (rows + bits.of(1)) * bits.of(_SEED_STEP))
    high, low = bits.threefry(key, classes)
    steps = (high << bits.of(20)) | (low >> bits.of(12))
    rest = bits.of(2**52 - 1) - steps
    dtype = library.type_of(like)[0]
    return _gumbel(library, *[(library.cast(n, dtype) + 0.5) * 2.0**-52 for n in (steps, rest)])


def _gumbel(library: Library, u: Tensor, complement: Tensor) -> Tensor:
    """Return -log(-log(1 - u)), from whichever of u and 1 - u is smaller, and so more exact."""
    return -(-library.where(u < 0.5, (-u).log1p(), complement.log())).log()


class _Bits:
    """The generators of src/formulas/decoding in int64, since devices lack unsigned types."""

    def __init__(self, library: Library, like: Tensor) -> None:
        self._library, self._like = library, like
        self._numbers: dict[int, Tensor] = {}

    def of(self, value: int) -> Tensor:
        """Return a 0-d tensor with the same 64 bits."""
        if value not in self._numbers:
            signed = (int(value) + 2**63) % 2**64 - 2**63
            self._numbers[value] = self._library.number(self._like, signed, "int64")
        return self._numbers[value]

    def split_mix(self, x: Tensor) -> Tensor:
        for shift, factor in _MIXERS:
            x = (x ^ self._shifted_down(x, shift)) * self.of(factor)
        return x ^ self._shifted_down(x, 31)

    def threefry(self, key: Tensor, counter: Tensor) -> tuple[Tensor, Tensor]:
        """Return two words of 32 bits, for a counter below 2**32."""
        of, word = self.of, self.of(2**32 - 1)
        keys = [key & word, self._shifted_down(key, 32)]
        keys.append(keys[0] ^ keys[1] ^ of(0x1BD11BDA))
        # Carries may pile up in the high half of `a`. They never reach the low half.
        a, b = counter + keys[0], keys[1]
        for done in range(1, _ROUNDS + 1):
            rotation = _ROTATIONS[(done - 1) % len(_ROTATIONS)]
            a = a + b
            b = (((b << of(rotation)) | (b >> of(32 - rotation))) ^ a) & word
            if done % 4 == 0:
                turn = done // 4
                a = a + keys[turn % 3]
                b = (b + (keys[(turn + 1) % 3] + of(turn))) & word
        return a & word, b

    def _shifted_down(self, x: Tensor, count: int) -> Tensor:
        """`>>` would fill with the sign."""
        return (x >> self.of(count)) & self.of(2 ** (64 - count) - 1)
