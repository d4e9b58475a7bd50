"""Training data on the device, and choosing and cutting each step's patches."""
