"""Runs networks on a device: transfer, precision, fast forms, and the check of each against the plain form."""
