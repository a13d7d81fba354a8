// SPDX-License-Identifier: GPL-2.0
/*
 * Congestion: a client that never blocks in send() outruns a slow server.
 *
 *	rds_congestion 4000 192.0.2.2
 *	rds_congestion 4000 192.0.2.1 192.0.2.2
 */
#include <errno.h>
#include <linux/rds.h>
#include <poll.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include "endpoint.h"

#define DATAGRAMS 100
#define BUFFER_BYTES (16 * 1024)

static char payload[1024];

static void set_option(int fd, int level, int option, int value)
{
	if (setsockopt(fd, level, option, &value, sizeof(value)))
		err(1, "setsockopt");
}

/* Count datagrams, and answer an empty one with the count. */
static void serve(int fd)
{
	uint32_t count = 0;

	/* Beyond this the port is congested. Nothing is dropped. */
	set_option(fd, SOL_SOCKET, SO_RCVBUF, BUFFER_BYTES);
	for (;;) {
		struct sockaddr_in client;
		socklen_t client_size = sizeof(client);
		ssize_t size;

		size = recvfrom(fd, payload, sizeof(payload), 0,
				(struct sockaddr *)&client, &client_size);
		if (size < 0)
			err(1, "recvfrom");
		if (size > 0) {
			count++;
			usleep(10000);
			continue;
		}
		count = htonl(count);
		if (sendto(fd, &count, sizeof(count), 0,
			   (struct sockaddr *)&client, client_size) < 0)
			warn("sendto");
		count = 0;
	}
}

/* An event loop would poll for POLLIN, and send to other ports meanwhile. */
static void await_update(int fd)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(uint64_t))];
	} control = { 0 };
	struct msghdr message = { .msg_control = &control, .msg_controllen = sizeof(control) };
	uint64_t ports;

	if (recvmsg(fd, &message, 0) < 0)
		err(1, "no congestion update");
	if (control.header.cmsg_level != SOL_RDS ||
	    control.header.cmsg_type != RDS_CMSG_CONG_UPDATE)
		errx(1, "a datagram came in place of the update");

	/* Each bit is an RDS_CONG_MONITOR_MASK(port) that is worth another try. */
	memcpy(&ports, CMSG_DATA(&control.header), sizeof(ports));
	printf("congestion cleared: mask %#llx\n", (unsigned long long)ports);
}

static void send_when_possible(int fd, size_t size)
{
	struct pollfd space = { .fd = fd, .events = POLLOUT };

	while (send(fd, payload, size, MSG_DONTWAIT) < 0) {
		/* POLLOUT tells of our send buffer, not of the peer's port. */
		if (errno == ENOBUFS)
			await_update(fd);
		else if (errno != EAGAIN)
			err(1, "send");
		else if (poll(&space, 1, 10000) != 1)
			errx(1, "the peer acknowledges nothing");
	}
}

static void flood(int fd)
{
	uint32_t count;
	ssize_t size;

	set_option(fd, SOL_SOCKET, SO_SNDBUF, BUFFER_BYTES);
	set_option(fd, SOL_RDS, RDS_CONG_MONITOR, 1);
	for (int i = 0; i < DATAGRAMS; i++)
		send_when_possible(fd, sizeof(payload));
	send_when_possible(fd, 0);

	/* A late update reads as an empty message. */
	do {
		size = recv(fd, &count, sizeof(count), 0);
		if (size < 0)
			err(1, "no reply");
	} while (size == 0);
	printf("the server got %u of %d\n", ntohl(count), DATAGRAMS);
}

int main(int argc, char **argv)
{
	struct endpoint self = open_endpoint(argc, argv);

	if (self.is_server)
		serve(self.fd);
	else
		flood(self.fd);
	return 0;
}
