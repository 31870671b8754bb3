"""Every change to a mail. The rules build a `Change`, and `store` alone writes it."""
