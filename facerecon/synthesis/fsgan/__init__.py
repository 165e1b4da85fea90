"""The method `fsgan` (Nirkin et al. 2019)."""
