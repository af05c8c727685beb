"""`python -m jaxpool` and `python -m jaxpool check`: what works on the user's own device."""
