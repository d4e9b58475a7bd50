"""From a model folder to masks."""
