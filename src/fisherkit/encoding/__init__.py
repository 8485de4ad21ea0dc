"""From a bag of descriptors to one vector, and the unsupervised stages after it."""
