"""A timing-driven router for the ECP5. nextpnr checks and times what it finds."""
