"""From shards to each batch's samples, still encoded: block reads and shuffle buffers."""
