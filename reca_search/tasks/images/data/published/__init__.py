"""The files of the named data sets: how they are downloaded, unpacked and read."""
