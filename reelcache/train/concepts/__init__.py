"""The three stages that learn where the nouns of the captions are in the frames."""
