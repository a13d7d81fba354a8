# SPDX-License-Identifier: GPL-2.0

O ?= .
CFLAGS ?= -O2 -Wall -Wextra

PROGRAMS := $(O)/rds_receive $(O)/rds_send

.PHONY: all clean

all: $(PROGRAMS)

$(O)/%: %.c
	@mkdir -p $(O)
	$(CC) $(CPPFLAGS) $(CFLAGS) $(LDFLAGS) -o $@ $<

clean:
	rm -f $(PROGRAMS)
