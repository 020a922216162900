# The communicator is part of the main library.
