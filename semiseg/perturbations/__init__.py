"""Batched tensor functions for 2D and 3D, with fixed shapes and no reads back to the host."""
