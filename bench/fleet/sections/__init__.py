"""One module for each section of the output."""
