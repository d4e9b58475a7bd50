"""From a source folder to cases, patients and splits."""
