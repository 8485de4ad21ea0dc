"""fisherkit's speed beside its peers."""
