"""Pins batches and copies them to a device. Only a loader that needs it imports it, and torch."""
