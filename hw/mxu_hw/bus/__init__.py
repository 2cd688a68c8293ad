"""AXI4 and AXI4-Lite, as far as this design uses them."""
