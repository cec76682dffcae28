"""The way from a change in the cache, or an outside event, to a key in the queue."""
