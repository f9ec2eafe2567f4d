"""What a join adds to a view: fields as samples are read, and columns."""
