"""Drafts a profile from recordings."""
