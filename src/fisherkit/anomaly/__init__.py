"""Finding defects, having seen only good parts."""
