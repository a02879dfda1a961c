"""Adapters that give the models of transformers one output form."""
