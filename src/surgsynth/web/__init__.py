"""The local web server and the static pages that it serves."""
