"""Exhaustive runs, random campaigns, coverage and mutants. docs/verification.md has the results."""
