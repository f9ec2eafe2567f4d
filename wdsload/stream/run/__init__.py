"""The pipeline: runs stages over what a reader yields, on threads or in workers."""
