"""Extracts channels from message fields, and aligns them into samples."""
