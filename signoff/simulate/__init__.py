"""What a policy would do: to one request, to a file of cases, or to history."""
