"""One module per table. A new table is a module and an entry here and in `__main__.PARTS`."""

from bench.suites import (
    activations,
    beside_paddle,
    each_loss,
    forward,
    graphs,
    head,
    losses,
    opencl,
    sharding,
    small_calls,
)

SUITES = {
    suite.name: suite
    for suite in (
        forward.SUITE,
        small_calls.SUITE,
        losses.SUITE,
        activations.SUITE,
        each_loss.SUITE,
        head.SUITE,
        graphs.SUITE,
        opencl.SUITE,
        beside_paddle.SUITE,
        sharding.SUITE,
    )
}
