"""What work really uses: readings, and the summary that is kept of them."""
