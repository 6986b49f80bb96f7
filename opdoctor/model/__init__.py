"""The frozen data that every other layer passes around. It imports only `privacy`."""
