"""All that predicting needs: the extractor, blocks of vectors, branches and embeddings."""
