"""What an integrator takes away: the Verilog made presentable, and the files that go with it."""
