"""BLIP for visual question answering (Li et al. 2022), driven layer by layer, with evidence."""
