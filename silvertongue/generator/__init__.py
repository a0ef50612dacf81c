"""The response generator that intent and trait codes control."""
