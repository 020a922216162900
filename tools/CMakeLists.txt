# The lockstep command.
