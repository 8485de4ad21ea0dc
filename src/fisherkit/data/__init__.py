"""Reading images, labels and descriptor bags; views; splits."""
