"""One module per table. A new table needs an entry here, and one in `page.CHARTS`."""

from bench.suites import (
    activations,
    beside_libraries,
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
    higher_derivatives,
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
        beside_libraries.SUITE,
        head.SUITE,
        head.LONG,
        head_bfloat16.SUITE,
        head_few.FEW_TOKENS,
        head_few.FEW_CLASSES,
        fine_tuning.SUITE,
        decoding.SUITE,
        decoding.GENERATE,
        beside_trl.SUITE,
        beside_trl.STEPS,
        graphs.SUITE,
        opencl.SUITE,
        beside_paddle.SUITE,
        sharding.SUITE,
        higher_derivatives.SUITE,
    )
}
