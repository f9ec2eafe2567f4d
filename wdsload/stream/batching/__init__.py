"""Batches and rows whose size depends on the samples: max_total, bucketed() and packed()."""
