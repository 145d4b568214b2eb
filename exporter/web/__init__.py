"""What all endpoints share: the listener, authentication, request limits and rendering."""
