"""Secured ways into the metastore, with a KDC and an sshd. Tests start their own."""
