"""Finds the items, identifies their files, and works out what a store lacks and how much disk it takes."""
