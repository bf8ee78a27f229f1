"""Sums of a kernel over many items: in blocks, in bounded memory, on every device."""
