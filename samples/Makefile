# SPDX-License-Identifier: GPL-2.0

O ?= .
CFLAGS ?= -O2 -Wall -Wextra

PROGRAMS := $(addprefix $(O)/rds_,congestion rdma receive request send)

.PHONY: all clean

all: $(PROGRAMS)

$(O)/%: %.c endpoint.h
	@mkdir -p $(O)
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $<

clean:
	rm -f $(PROGRAMS)
