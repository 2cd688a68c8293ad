"""Exhaustive runs, random campaigns, coverage and mutants.

docs/internals/verification.md has the results.
"""
