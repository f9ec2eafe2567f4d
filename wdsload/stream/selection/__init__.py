"""The verbs that choose which samples a dataset has, and how often each comes."""
