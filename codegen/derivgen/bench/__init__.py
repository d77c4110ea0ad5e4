"""Times ops beside their forwards, on the nodes and the inputs that `verify` makes."""
