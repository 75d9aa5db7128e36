"""The tensor dialect: a few primitive operators, what decomposes into them, and their fusion."""
