"""``reelcache doctor``: checks an installation and a device, with no download and no data."""
