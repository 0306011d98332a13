"""The frozen models, behind two small protocols."""
