"""Image classifiers, features and search from Fisher vectors."""
