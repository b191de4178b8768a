"""Jobs that share links, with and without the arbiter."""
