"""What derivgen knows of ATen: signatures, and one record for each function."""
