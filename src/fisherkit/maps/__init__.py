"""Class maps: labelled regions, the pixel classifier, and the files that it writes."""
