"""A file for each `textenv train` command, and the phases that they share."""
