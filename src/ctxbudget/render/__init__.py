"""Reports for people: in the terminal, and as a web page. Text from a log stays text in both."""
