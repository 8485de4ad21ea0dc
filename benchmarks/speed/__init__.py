"""fisherkit's speed beside its peers, and beside an earlier release."""
