"""Orders the passes from an input to a published result; does no arithmetic on pixels."""
