"""The layers of the first lectures: filters, attention, readouts and GIN."""
