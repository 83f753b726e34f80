"""The numbers that weigh accuracy against cost. Gains and prices are shares of the held-out loss."""

# The one rule: make a move when it is expected to gain more than its price.
HOPE = 0.05  # what a kind of move is expected to gain, until it has been tried
ROW_WORTH = 0.12  # the price of the whole budget, since the loss falls about so fast with further rows
WORK_PRICE = 2e-6  # of each value that a learner is fitted to
VALUE_PRICE = 0.002  # of each further signal that prediction must send
STEP_PRICE = 0.005  # of each further step of prediction
EVIDENCE = 2.0  # standard errors that tell a gain from luck

# Rounding.
NOISE = 0.1  # the share of the loss that it may add in training, where bytes are scarce
FINEST = 3.0  # times finer steps, where they are not
COARSEST = 0.7  # step of a refitted signal, in its standard deviations
DOUBT = 0.03  # the share of an agent's probabilities that goes to the prior, so that no tail costs bytes

# Rows.
FIT_ROWS = 400  # a learner finds too little in fewer to pay for them, unless the table has no more
SWEEP = 2  # the bytes of a sample's signals and the moves on it, over those of the signals alone
LABEL_SHARE = 0.6  # of the budget, where the labels must be sent
LABEL_BITS = 3  # for a real label, at the least
