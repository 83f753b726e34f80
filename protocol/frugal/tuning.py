"""Every number that frugal was tuned by, and then those that only bound its time and memory."""

# Describing.
LEAVES = 72  # of a tree; it gets more only once the bytes pay for every row
TREE_SHARE = 0.2  # of an agent's bytes, that its tree may take until then
ROWS_A_LEAF = 8  # of a tree with more leaves than that
SPREAD = 0.5  # how much a tree explains its agent's columns, beside the outputs
STEP = 0.5  # of an output's departure from its cell's mean, in the agent's own root errors
AMPLE = 4000  # bytes of an agent, beyond which its steps get finer, down to a quarter
FEW_COLUMNS = 4  # whose cells tell several classes' outputs well enough to stand in for them
ROWS_AN_AGENT = 4  # of the sample; where the bytes buy fewer, fewer agents are asked
FEWEST_ASKED = 8  # agents; if the budget cannot ask so many, or all, guessed weights are the model

# Combining.
DOUBT = 0.03  # the share of an agent's probabilities that goes to the prior, so that no tail counts for much
OVERLAP = 0.5  # of what agents know, until rows show otherwise
MOST_READ = 8  # agents whose boxes and outputs the corrections read
LEAST_GAIN = 0.005  # the share of the loss that the corrections must remove, and with many rows each of them
TREES = 60  # of the forest among them

# A prediction's bits.
CONTEXTS = 24  # rows of the other agents, in which a cell's effect is tried
BITS_AN_AGENT = 2.5  # where there are fewer, fewer agents are asked
STANDING_OUT = 1.2  # times the next one's strength, by which one of many agents keeps the chair
CODE_SHARE = 0.1  # of the training bytes, at most, for the codebook of that answer
FINE_STEPS = 32  # to a standard deviation of an output or of the error, where bits are free
LIFETIME_BALANCE = 8  # for each agent: a prediction's bits, squared, over the training bits for a prediction

# Labels at one party.
LABEL_SHARE = 0.35  # of the budget, for the labels that every agent gets
FIT_ROWS = 1200  # with fewer labels than this, they may take nearly all of it
CELL_BYTES = 0.4  # that are kept for an agent's cell, beside each further label that the chair gets
LABEL_BITS = 3  # for a real label, at the least

# Bounds.
MOST_LEAVES, MOST_SYMBOLS = 1024, 255
MOST_COLUMNS = 12  # that a tree cuts
MOST_CLASSES = 8  # with more, the chair only weighs
MOST_VALUES = 4_000_000  # that the chair weighs at once
TREE_ROWS = 12_000  # that one tree is grown on
JUDGED_ROWS = 2000  # that a choice among a few is made on
