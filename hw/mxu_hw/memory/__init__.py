"""A board's memory, as an AXI4 slave: SDRAM or block RAM."""
