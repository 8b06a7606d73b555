"""Large imagery: windows in, merged and georeferenced boxes out. It works with any detector."""
