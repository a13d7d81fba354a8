/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The command line of the samples that hold both a server and a client:
 *
 *	PROGRAM PORT LOCAL_ADDRESS			the server
 *	PROGRAM PORT LOCAL_ADDRESS SERVER_ADDRESS	the client
 */
#ifndef ENDPOINT_H
#define ENDPOINT_H

#include <arpa/inet.h>
#include <err.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/time.h>

struct endpoint {
	int fd;
	bool is_server;
};

static inline struct sockaddr_in parse_address(const char *host, long port)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };

	if (inet_pton(AF_INET, host, &address.sin_addr) != 1)
		errx(2, "%s is not an IPv4 address", host);
	return address;
}

static inline struct endpoint open_endpoint(int argc, char **argv)
{
	struct endpoint self = { .is_server = argc == 3 };
	struct timeval timeout = { .tv_sec = 10 };
	struct sockaddr_in address;
	char *end;
	long port;

	if (argc != 3 && argc != 4)
		errx(2, "usage: %s PORT LOCAL_ADDRESS [SERVER_ADDRESS]", argv[0]);
	port = strtol(argv[1], &end, 10);
	if (*end || port < 1 || port > 65535)
		errx(2, "%s is not a port", argv[1]);
	address = parse_address(argv[2], self.is_server ? port : 0);

	self.fd = socket(AF_RDS, SOCK_SEQPACKET, 0);
	if (self.fd < 0)
		err(1, "socket (is the module loaded?)");
	if (bind(self.fd, (struct sockaddr *)&address, sizeof(address)))
		err(1, "bind to %s", argv[2]);

	setlinebuf(stdout);
	if (self.is_server) {
		printf("listening on %s:%ld\n", argv[2], port);
		return self;
	}

	/* This only sets the default destination. */
	address = parse_address(argv[3], port);
	if (connect(self.fd, (struct sockaddr *)&address, sizeof(address)))
		err(1, "connect");
	/* A datagram for a port that nobody has bound is dropped silently. */
	if (setsockopt(self.fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)))
		err(1, "SO_RCVTIMEO");
	return self;
}

#endif
