"""The band file."""
