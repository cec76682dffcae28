"""What a fleet of 100 members costs, and what ten silent ones do to the others."""
