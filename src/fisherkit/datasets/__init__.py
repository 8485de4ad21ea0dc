"""Where labels come from: folders, tables and VOC; their inspection and splits."""
