"""The methods of a Dataset, by topic. Each returns a dataset with a new Recipe."""
