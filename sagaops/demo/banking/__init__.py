"""A bank: commands that keep their state in its own tables, and the policies and process managers that join them."""

from sagaops import App
from sagaops.demo.banking.compliance import compliance
from sagaops.demo.banking.reactions import banking

app = App("sagaops-banking.db", domains=[banking, compliance])
