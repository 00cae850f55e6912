"""Text to token ids and back: word vocabularies, and Hugging Face's subword tokenizers."""
