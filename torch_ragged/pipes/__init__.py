"""The IterDataPipes, their chain methods, and how they meet DataLoaders."""
