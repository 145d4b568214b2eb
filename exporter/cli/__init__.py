"""The command line: the application in `main`, and one module per command."""
