"""Every number that frugal was tuned by, or that bounds its time and memory."""

import numpy as np

# Cells.
MOST_CELLS = (64, 1000)  # of a tree: for an output of one value, and of one for each class
ROWS_A_CELL = (12, 6)  # of the sample, at the least; likewise
ROWS_A_SQUARE = 2.5  # where bytes are short, rows = 2.5 × leaves²
LEAST_IN_CELL = 4  # rows
FEWEST_FURTHER = 8  # cells; a further tree that can have no more is not bought
TABLE_BYTES = (1.1, 0.55)  # for a value of a cell: if it has one, and if one for each class
TABLE_STEPS = 8  # to a standard deviation, in a table of values for each class
FEW_VALUES = 12  # of a table
ROWS_AN_AGENT = 2  # of the sample, at the least
FEWER_ASKED = 0.95  # times fewer agents, until the sample has those
MORE_ROWS = 0.05  # the least by which a sample is worth growing
LATER_SHARE = 0.9  # of what later agents' further rows should cost, that is kept back for them
STRATA = 8  # on each side of the mean
STRATUM = 1.0  # standard deviations of a real label, within which rows are equally rare
LABEL_GROUPS = 4  # quantiles of a real label, given which cells are coded

# Refits.
MOST_REFITS = 4  # for each agent
REFIT_GAIN = 0.02  # the share of the loss that a sweep over the agents must remove, for another to follow
EVIDENCE = 2.0  # standard errors that tell a gain from luck
TARGET_STEP = 0.5  # of what the chair gets wrong, in its standard deviations
TARGET_BITS = 4  # for a row of it, at most

# Combining.
DOUBT = 0.03  # the share of an agent's probabilities that goes to the prior, so that no tail counts for much
OVERLAPS = (0.5, 0.0, 0.01, 0.03, 0.1, 0.25, 0.75, 0.95)  # the first is assumed until rows show otherwise
STRAYS = np.logspace(-5, 1, 13)  # variances of a weight about its guess, of which the likeliest is taken
LEAST_HESSIAN = 0.01  # keeps a Newton step finite on a row that the scores are sure of
LAYER_GAIN = 0.005  # the share of the loss that the chair's learner, or its surface, must remove
MOST_READ = 20  # descriptions that those two read
LEAST_ROWS = 32  # of a sample that they are fitted to, and that is worth an exchange's headers
LEAST_BYTES = 64  # that make it worth asking an agent for cells
FEWEST_ASKED = 8  # agents; if the budget cannot ask so many, or all, the guessed weights are the model

# The surface.
TUNING_ROWS, TUNING_CENTRES = 1500, 100  # that choose its stretch
SURFACE_ROWS, CENTRES = 30_000, 240  # of its last fit
REACHES = (0.6, 1.6)
RIDGES = np.logspace(-4, 3, 15)

# A prediction's bits.
HEADER_BITS = 0.2  # for each agent, in a batch of 1,000 rows: the session's two frames, and its own
PART_BITS = 0.03  # for each further tree in a frame
CODER_BITS = 0.002  # that the entropy coder may lose on a symbol
PILOT_SHARE = 0.4  # of the training bytes, for the rows that choose among the cells
COARSER = 2.0  # times fewer cells, at each step of that choice
JUDGED_ROWS = 2000  # that each step is judged on
SPARE_BITS = 1.5  # times the bits of a prediction: with more cells than that in hand, no refit is bought
ANSWER_NOISE = 0.03  # the share of the loss that rounding the chair's answer may add
ANSWER_SHARES = (0.03, 0.1)  # of the training bytes, for the answer's codebook: as a rule, and at most
USUAL_ANSWERS = 32  # for each two values of a row
GUESSED_BITS = 3.2  # for an agent's answer, at the least, where there is no chair
FINE_STEPS = 32  # to a standard deviation of an output, where bits are free
FINEST_STEP = 2.0**-13
CLASS_STEP = 0.25  # of log-odds, where there are more than two classes
ANSWER_STEPS = 8  # to the root of the chair's squared error, where bits are free
ROOT_STEPS = (2.0**-9, 2.0**-7)  # of a probability's root in the chair's answer: for two classes, and more
MOST_ANSWERS = 1000  # points of its codebook
ANSWER_TRIALS = 12  # sizes of that codebook that are tried
LIFETIME_BALANCE = 8  # for each agent: a prediction's bits, squared, over the training bits for a prediction

# Labels at one party.
LABEL_SHARE = 0.5  # of the budget, if that gives every agent every label
FIRST_LABEL_SHARE = 0.35  # for the labels that every agent gets, if not
FIT_ROWS = 1200  # with fewer labels than this, they may take more
MOST_LABEL_SHARE = 0.95  # and so much at most
CELL_BYTES = 1  # what the chair expects to spend on a row's cells, beside its label
LABEL_BITS = 3  # for a real label, at the least
MOST_LABEL_BITS = 8
WEIGHT_BITS = 5  # for a row's weight, at most
FEWEST_LABELS = 8  # a budget that buys fewer is refused

# Time and memory.
MANY_CLASSES = 8  # with more, the chair only weighs
MOST_VALUES = 4_000_000  # that the chair weighs at once
TREE_VALUES = 1_000_000  # rows x columns x outputs that a tree is grown on
TREE_ROWS = 20_000
CALIBRATION_VALUES = 200_000
CHUNK = 4096  # rows at a time
