"""MDETR for GQA (Kamath et al. 2021). Submodules carry the names of the official checkpoints."""
