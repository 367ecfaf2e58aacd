"""The library of alloys."""
