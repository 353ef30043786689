"""The one way in which every kind of run does its work in short transactions."""
