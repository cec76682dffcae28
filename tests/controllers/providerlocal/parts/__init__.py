"""The small controllers, one at a time. A package, so that its files share their sandboxes."""
