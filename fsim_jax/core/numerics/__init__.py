"""Devices, compilation, chunks, padding, ordering and weighted statistics."""
