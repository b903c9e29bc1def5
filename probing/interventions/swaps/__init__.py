"""The kind `swap`: interchange interventions, as in CausalGym (Arora, Jurafsky and Potts 2024)."""
