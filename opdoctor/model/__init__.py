"""The frozen data that every other layer passes around. It imports none of them."""
