"""Learning which Python state a call uses, and whether it changes any."""
