"""HTML reports, plots and box drawing."""
