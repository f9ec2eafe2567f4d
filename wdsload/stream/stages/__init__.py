"""What happens to a sample after it has left the shuffle buffer."""
