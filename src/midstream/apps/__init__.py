"""The front ends. They send commands and read events, and nothing more."""
