"""Fill in the catalogue's remedies for one machine."""
