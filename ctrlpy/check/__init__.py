"""`ctrlpy check`: run a scenario under disturbances, and compare what the cluster holds."""
