"""The work behind `wdsload index`."""
