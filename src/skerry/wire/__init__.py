"""What travels between Skerry's processes: frames, control messages, pickles and keys."""
