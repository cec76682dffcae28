"""What a controller tells people about its passes: history, hot loops and hints."""
