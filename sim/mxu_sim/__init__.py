"""Simulation of the generated Verilog. Reach it through `mxu.open("rtl")` and `mxu sim`."""
