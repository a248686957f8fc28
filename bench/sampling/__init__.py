"""What the sampled gradient saves, and what it costs in accuracy and in training."""
