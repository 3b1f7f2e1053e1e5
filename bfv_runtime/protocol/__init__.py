"""What the HTTP service and its clients agree on: routes, headers, the form of a token, and errors."""
