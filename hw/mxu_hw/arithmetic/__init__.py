"""Floating-point units: fixed latency, one operation a cycle, no stall and no reset."""
