"""The interactive workflow: annotations, plots and count audits, saved as they are edited."""
