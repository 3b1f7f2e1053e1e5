"""What the HTTP service and its clients agree on: routes, headers, error codes and the form of a token."""
