"""Speed, as ratios to a peer in one run. `python -m benchmarks` runs them all."""
