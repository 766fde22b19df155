"""From a row of logits to a token: a request's rules steer the row, and a draw picks from it.

All of it follows from the request, the seed and the tokens so far, so it comes out the same in
any batch, with or without guesses, and on another replica.
"""
