"""Running code that users wrote: what it may raise, how it is cancelled, and its threads."""
