"""Drawing of boxes, curves, annotated media and the HTML report."""
