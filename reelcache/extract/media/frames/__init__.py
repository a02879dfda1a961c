"""Picks frames, and turns them into pixels."""
