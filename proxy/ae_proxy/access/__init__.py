"""Who calls, what they may do and reach, how much of the proxy they get, and the audit log."""
