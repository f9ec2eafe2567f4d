"""The data that flows from a reader through the stages: batches, made of columns."""
