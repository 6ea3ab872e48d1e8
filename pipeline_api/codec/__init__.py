"""Records to and from Arrow, a column at a time. Nothing here lets a value change unnoticed."""
