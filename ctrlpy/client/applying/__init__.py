"""Server-side apply: when it can be skipped, and what it takes from other field managers."""
