# What each file of the extension module adds to feedline._core.
