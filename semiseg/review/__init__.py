"""The napari plugin. It uses only the public API, so another viewer could do all that it does."""
