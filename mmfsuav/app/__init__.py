"""The web UI of ``mmfsuav app``: a Starlette server that renders panels, and a canvas viewer."""
