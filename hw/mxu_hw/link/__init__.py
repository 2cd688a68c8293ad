"""The board's end of the link to the host: a UART, frames, and the commands in them."""
