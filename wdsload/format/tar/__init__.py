"""Reading and writing tar files."""
