"""Publishing, workers and everything else that joins the decisions to the store."""
