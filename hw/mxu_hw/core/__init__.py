"""The programmable core: a sequencer, four queues and their units around a scratchpad."""
