"""Proofs about the hardware. docs/internals/formal.md lists them."""
