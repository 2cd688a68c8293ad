"""The fp32 vector unit."""
