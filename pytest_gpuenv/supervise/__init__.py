"""Outside the training process: start it, follow its progress, stop it and clean up."""
