// SPDX-License-Identifier: GPL-2.0
/*
 * Requests and replies: the server squares numbers.
 *
 *	rds_request 4000 192.0.2.2
 *	rds_request 4000 192.0.2.1 192.0.2.2
 */
#include <stdint.h>

#include "endpoint.h"

#define REQUESTS 5

static void serve(int fd)
{
	for (;;) {
		struct sockaddr_in client;
		socklen_t client_size = sizeof(client);
		uint32_t number;
		ssize_t size;

		/* With MSG_TRUNC, the result is the datagram's whole length. */
		size = recvfrom(fd, &number, sizeof(number), MSG_TRUNC,
				(struct sockaddr *)&client, &client_size);
		if (size < 0)
			err(1, "recvfrom");
		if (size != sizeof(number))
			continue;

		number = htonl(ntohl(number) * ntohl(number));
		/* A client that does not read must not hold up the others. */
		if (sendto(fd, &number, sizeof(number), MSG_DONTWAIT,
			   (struct sockaddr *)&client, client_size) < 0)
			warn("no reply for %s", inet_ntoa(client.sin_addr));
	}
}

static void ask(int fd)
{
	uint32_t number;

	for (int i = 1; i <= REQUESTS; i++) {
		number = htonl(i);
		if (send(fd, &number, sizeof(number), 0) < 0)
			err(1, "send");
	}

	/* Datagrams arrive once and in order, so a reply needs no tag. */
	for (int i = 1; i <= REQUESTS; i++) {
		if (recv(fd, &number, sizeof(number), 0) < 0)
			err(1, "no reply");
		printf("%d squared is %u\n", i, ntohl(number));
	}
}

int main(int argc, char **argv)
{
	struct endpoint self = open_endpoint(argc, argv);

	if (self.is_server)
		serve(self.fd);
	else
		ask(self.fd);
	return 0;
}
