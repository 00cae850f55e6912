"""The `textenv` command, with a file for each sub-command."""
