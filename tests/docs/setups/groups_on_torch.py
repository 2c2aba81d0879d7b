from reader import through

assert through("run_gang").splitlines()[-1] == "[0, 1]"  # after what Gloo prints
