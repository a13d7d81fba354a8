// SPDX-License-Identifier: GPL-2.0
/*
 * Send each argument as one RDS datagram, and print rds_receive's echo.
 *
 *	rds_send 192.0.2.1 192.0.2.2 4000 hello world
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>

static char reply[1 << 20];

static struct sockaddr_in address(const char *text)
{
	struct sockaddr_in result = { .sin_family = AF_INET };

	if (inet_pton(AF_INET, text, &result.sin_addr) != 1)
		errx(2, "%s is not an IPv4 address", text);
	return result;
}

int main(int argc, char **argv)
{
	struct timeval timeout = { .tv_sec = 10 };
	struct sockaddr_in local, peer;
	char *end;
	long port;
	int fd;

	if (argc < 5)
		errx(2, "usage: rds_send LOCAL_ADDRESS PEER_ADDRESS PORT MESSAGE...");
	local = address(argv[1]);
	peer = address(argv[2]);
	port = strtol(argv[3], &end, 10);
	if (*end || port < 1 || port > 65535)
		errx(2, "%s is not a port", argv[3]);
	peer.sin_port = htons(port);

	fd = socket(AF_RDS, SOCK_SEQPACKET, 0);
	if (fd < 0)
		err(1, "socket (is the module loaded?)");

	/* A sender must bind too. Port 0 asks for any free port. */
	if (bind(fd, (struct sockaddr *)&local, sizeof(local)))
		err(1, "bind to %s", argv[1]);

	/* A datagram for a port that nobody has bound is dropped silently. */
	if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)))
		err(1, "setsockopt");

	for (int i = 4; i < argc; i++) {
		ssize_t size;

		/* The kernel connects to the peer when it first has to. */
		if (sendto(fd, argv[i], strlen(argv[i]), 0,
			   (struct sockaddr *)&peer, sizeof(peer)) < 0)
			err(1, "sendto");

		/* Only the echo shows that someone has bound the port. */
		size = recv(fd, reply, sizeof(reply), 0);
		if (size < 0 && (errno == EAGAIN || errno == ETIMEDOUT))
			errx(1, "no echo from %s:%ld", argv[2], port);
		if (size < 0)
			err(1, "recv");
		printf("echoed: %.*s\n", (int)size, reply);
	}
	return 0;
}
