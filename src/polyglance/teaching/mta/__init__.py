"""What the `mta` recipe is built from: sense records, its data and the part of the text tower that it trains."""
