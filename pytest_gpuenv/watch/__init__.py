"""Inside the training process: record steps, loss, weights and placement, and judge them."""
