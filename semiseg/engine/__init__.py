"""What makes any training step fast and resumable."""
