"""Read and write one image or mask; geometry."""
