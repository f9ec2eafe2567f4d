"""Parts of samples: windows, segments, slices and tiles, each counted as a sample."""
