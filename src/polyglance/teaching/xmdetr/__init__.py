"""What the `xmdetr` recipe is built from: its settings, its data and the frozen model that it trains through."""
