"""All that knows of Ray: start-up, Tune, workers, file transfer and the plan of resources."""
