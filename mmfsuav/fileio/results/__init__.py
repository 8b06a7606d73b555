"""Writers of survey results."""
