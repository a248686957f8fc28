"""One module per table. A new table is a module and an entry here."""

from bench.suites import forward, losses, small_calls

SUITES = {suite.name: suite for suite in (forward.SUITE, small_calls.SUITE, losses.SUITE)}
