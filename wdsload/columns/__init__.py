"""Small values for each sample, and what is built on them: selections, joins and views.

Nothing here imports torch, and pyarrow is imported only when a column is read or written.
"""
