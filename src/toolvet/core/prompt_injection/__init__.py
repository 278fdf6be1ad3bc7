"""Find text that gives instructions to a model, also where it is encoded or hidden."""
