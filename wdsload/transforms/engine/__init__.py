"""Carries ops out on the rows of a batch.

settings      what follows from the ops alone, worked out once
sources       each field's values, opened: their shapes are known, and nothing is decoded
augmentation  draws each pass's geometry and steps for all the rows, and calls foreign ops
render        makes the pixels: with the kernel, or with plain_crops and plain_steps
"""
