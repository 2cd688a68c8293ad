"""All that a board holds, less the primitives of its FPGA family."""
