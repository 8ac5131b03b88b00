"""The journal: record a call, send it, record its outcome. Keyed calls, batches and agents use it.

rule.py says what a call does about the record that it finds. claims.py does that atomically, on
the records that book.py reads, and once.py takes one call through it. A `Ledger` is the handle that
the rest of mcpkit holds. viewer.py is what users read and settle records with. header.py and
zeros.py refuse a call whose record may be under another name, where the rule would not find it.
"""
