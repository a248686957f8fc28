"""`./dev python -m bench.sampling`: fine-tunes distilgpt2 with exact and with sampled gradients."""

from bench.harness import report
from bench.sampling import trade, training

# Each run is a threshold and an order of the batches. Two orders show the spread between exact
# runs. A run takes minutes, so the sampled gradient gets only one of them.
RUNS = ((None, 1), (2.0**-11, 1), (None, 2))


def main() -> None:
    runs = [training.train(*run) for run in RUNS]
    lines = [["Gradient", "Order", "Held-out loss", "On unseen labels", "Unseen rows moved"]]
    lines += [
        [
            trade.name_of(run.threshold),
            str(run.order),
            f"{run.held_out[-1]:.4f}",
            f"{run.unseen_loss:.3f}",
            f"{run.unseen_movement:.4f}",
        ]
        for run in runs
    ]
    print(report.table(lines))
    print(f"\nThe held-out loss starts at {runs[0].held_out[0]:.4f}.")
    print(f"{runs[0].unseen_labels} of its labels never occur in the training text.")


if __name__ == "__main__":
    main()
