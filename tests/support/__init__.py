def numbered(_):
    """For `ids=`: pytest then numbers the cases, rather than spell out long or odd values."""
    return "case"
