"""From a name or a folder to decoded, split images in the cache. `prepare` is the way in."""
