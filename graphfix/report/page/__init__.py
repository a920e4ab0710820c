"""`report.html`: one page with no script, which loads nothing."""
