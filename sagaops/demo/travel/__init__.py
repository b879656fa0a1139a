"""A travel agency: a sequence, a join, a child for each traveller, and a payment service that goes down."""

from sagaops import App
from sagaops.demo.travel.sagas import Traveller, Trip

app = App("sagaops-travel.db", sagas=[Trip, Traveller])
