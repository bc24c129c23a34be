"""What people read: cards, the report and the summary of a run."""
