# Written by Colonnade.
CFLAGS ?= -Os
SIZE ?= size
STRICT := -std=c99 -pedantic -Wall -Wextra -Werror

.PHONY: check clean

check: compare
	./compare
	$(SIZE) agent.o

compare: check.c agent.o vectors.h
	$(CC) $(STRICT) -Wno-overlength-strings check.c agent.o -o $@

agent.o: agent.c agent.h model.h
	$(CC) $(STRICT) $(CFLAGS) -c agent.c

clean:
	rm -f agent.o compare
