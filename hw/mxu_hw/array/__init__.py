"""The systolic array: processing elements, the grid that they form, and its skew buffers."""
