"""The way from a finished batch to a device. Only a loader that needs it imports it, and torch."""
