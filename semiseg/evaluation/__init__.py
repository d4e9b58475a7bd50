"""Overlap and surface metrics."""
