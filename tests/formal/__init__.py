"""Proofs about the hardware. docs/formal.md lists them."""
