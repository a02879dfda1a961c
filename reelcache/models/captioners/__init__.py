"""The built-in captioners. The module ``name`` here, with its class ``Name``, is ``--model name``."""
