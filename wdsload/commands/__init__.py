"""The work behind the `wdsload` command; `cli` has its arguments and printing."""
