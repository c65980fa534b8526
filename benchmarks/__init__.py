"""Speed, memory and error, as ratios measured in one run. docs/performance.md has the figures."""
