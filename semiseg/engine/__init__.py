"""The training loop and what it runs on: schedule, optimiser, graph replay, monitoring and checkpoints."""
