"""`ctxbudget serve`: the same exchange as a wrapped client, behind an HTTP port."""
