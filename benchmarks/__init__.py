"""Side-by-side timings against the peers. Run with `make bench`."""
