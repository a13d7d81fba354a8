// SPDX-License-Identifier: GPL-2.0
/*
 * Print every RDS datagram that arrives, and echo it to its sender.
 *
 *	rds_receive 192.0.2.2 4000
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

static char message[1 << 20];

int main(int argc, char **argv)
{
	struct sockaddr_in local = { .sin_family = AF_INET };
	char *end;
	long port;
	int fd;

	if (argc != 3)
		errx(2, "usage: rds_receive LOCAL_ADDRESS PORT");
	if (inet_pton(AF_INET, argv[1], &local.sin_addr) != 1)
		errx(2, "%s is not an IPv4 address", argv[1]);
	port = strtol(argv[2], &end, 10);
	if (*end || port < 1 || port > 65535)
		errx(2, "%s is not a port", argv[2]);
	local.sin_port = htons(port);

	fd = socket(AF_RDS, SOCK_SEQPACKET, 0);
	if (fd < 0)
		err(1, "socket (is the module loaded?)");

	/* The address picks the RDMA device, so it cannot be the wildcard. */
	if (bind(fd, (struct sockaddr *)&local, sizeof(local)))
		err(1, "bind to %s", argv[1]);

	setlinebuf(stdout);
	printf("listening on %s:%ld\n", argv[1], port);

	/* There is no accept(): one socket hears from every peer. */
	for (;;) {
		struct sockaddr_in peer;
		socklen_t peer_size = sizeof(peer);
		ssize_t size;

		size = recvfrom(fd, message, sizeof(message), 0,
				(struct sockaddr *)&peer, &peer_size);
		if (size < 0)
			err(1, "recvfrom");
		printf("from %s:%d: %.*s\n", inet_ntoa(peer.sin_addr),
		       ntohs(peer.sin_port), (int)size, message);

		if (sendto(fd, message, size, 0, (struct sockaddr *)&peer,
			   peer_size) < 0)
			warn("sendto");
	}
}
