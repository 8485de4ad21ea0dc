"""From a file or an array to a picture or a bag: decoding, levels, masks and views."""
