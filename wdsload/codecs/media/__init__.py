"""Audio and video, through PyAV, soundfile and soxr. They are imported when first needed."""
