"""The loader: passes, seeds, ranks and saved states."""
