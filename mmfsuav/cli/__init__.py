"""The ``mmfsuav`` command: parse arguments, call ``apis``, print."""
