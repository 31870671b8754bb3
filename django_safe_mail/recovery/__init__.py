"""What runs every minute: stale claims, expiry, evidence, alerts and retention."""
