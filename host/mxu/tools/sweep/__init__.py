"""One workload on many designs. docs/use/sweep.md is the reference."""
