"""A shop: two sagas, the services that they call, and a few hours of trade."""

from sagaops import App
from sagaops.demo.shop.sagas import OrderSaga, ShipmentSaga

app = App("sagaops-shop.db", sagas=[OrderSaga, ShipmentSaga])
