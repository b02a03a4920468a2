"""Published values, small weights with their model cards, and report templates."""
