"""One module per table. A new table is a module and an entry here and in `__main__.PARTS`."""

from bench.suites import (
    activations,
    beside_paddle,
    beside_trl,
    ctc,
    decoding,
    each_loss,
    fine_tuning,
    forward,
    graphs,
    head,
    head_bfloat16,
    head_few,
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
        ctc.SUITE,
        head.SUITE,
        head_bfloat16.SUITE,
        head_few.FEW_TOKENS,
        head_few.FEW_CLASSES,
        fine_tuning.SUITE,
        decoding.SUITE,
        beside_trl.SUITE,
        graphs.SUITE,
        opencl.SUITE,
        beside_paddle.SUITE,
        sharding.SUITE,
    )
}
