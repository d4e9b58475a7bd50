"""The typed records that pass between packages and are stored, and the upgrades of older stored formats."""
