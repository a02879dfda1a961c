"""Jobs that span extraction and training."""
