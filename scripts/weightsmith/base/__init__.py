"""What any part needs: errors, files, amounts, and a step's side of its job."""
