"""What composes the stages: encoders, classifiers and the choice between them."""
