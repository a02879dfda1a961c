"""Brings the files of archives and URLs to the readers: ahead of them, once, and only those that are due."""
