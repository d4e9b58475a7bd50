"""The networks, and building one safely from a plans file."""
