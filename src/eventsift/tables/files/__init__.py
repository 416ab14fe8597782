"""Reading and writing files and frames, in every format."""
