"""The matrix unit: the array with its streams, accumulators and flow control."""
