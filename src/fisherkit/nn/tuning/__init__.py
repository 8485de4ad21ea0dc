"""Fine-tuning: back-propagation into the unsupervised layers."""
