"""Reading one record, also in a store that cannot list them."""

from mcpkit.journal.book import Book
from mcpkit.journal.names import call_name
from mcpkit.storage.records import open_store


def status_in(store, tool, key):
    book = Book(open_store(store))
    [record] = book.read([call_name(tool, key)])
    return record.shown_status if record else "unsent"
