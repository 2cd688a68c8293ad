"""The yosys and nextpnr flow. Reach it through `mxu synth`."""
