"""For each pane, a frozen state and the rows and columns that it gives. No Textual here."""
