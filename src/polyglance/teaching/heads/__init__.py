"""Training the small English parts that sit on frozen BLIP: the phrase parser, the box head and the answer head."""
