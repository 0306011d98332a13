"""Word lists, phrasebooks, language detection and the reader."""
