"""The least time that a case could take: copies, memory traffic and bare matrix products."""
