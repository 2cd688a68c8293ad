"""A page that plays one small product, cycle by cycle, from a simulation of the array."""
