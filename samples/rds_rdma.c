// SPDX-License-Identifier: GPL-2.0
/*
 * RDMA: the client registers a page, and the server writes into it.
 *
 *	rds_rdma 4000 192.0.2.2
 *	rds_rdma 4000 192.0.2.1 192.0.2.2
 */
#include <errno.h>
#include <linux/rds.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "endpoint.h"

#define CONNECT_TRIES 1000

/* It must not change until the status of the write arrives. */
static const char greeting[] = "written by RDMA";

/* Room for the largest control message here. */
union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(sizeof(struct rds_rdma_args))];
};

/* Send an empty datagram with one control message. */
static ssize_t send_control(int fd, struct sockaddr_in *to, int type,
			    const void *body, size_t size)
{
	union control control = {
		.header = { .cmsg_len = CMSG_LEN(size), .cmsg_level = SOL_RDS, .cmsg_type = type },
	};
	struct msghdr message = {
		.msg_name = to,
		.msg_namelen = to ? sizeof(*to) : 0,
		.msg_control = &control,
		.msg_controllen = CMSG_SPACE(size),
	};

	memcpy(CMSG_DATA(&control.header), body, size);
	return sendmsg(fd, &message, 0);
}

static void write_greeting(int fd, struct sockaddr_in *client, const void *cookie)
{
	struct rds_iovec local = { (uintptr_t)greeting, sizeof(greeting) };
	struct rds_rdma_args args = {
		.remote_vec = { .addr = 0, .bytes = sizeof(greeting) },
		.local_vec_addr = (uintptr_t)&local,
		.nr_local = 1,
		.flags = RDS_RDMA_READWRITE | RDS_RDMA_NOTIFY_ME,
		.user_token = ntohs(client->sin_port),
	};

	memcpy(&args.cookie, cookie, sizeof(args.cookie));
	/* The datagram arrives after the data, and so announces it. */
	if (send_control(fd, client, RDS_CMSG_RDMA_ARGS, &args, sizeof(args)) < 0)
		warn("RDMA write");
}

static void print_status(const void *body)
{
	struct rds_rdma_notify notify;

	memcpy(&notify, body, sizeof(notify));
	printf("the write for port %llu %s\n", (unsigned long long)notify.user_token,
	       notify.status == RDS_RDMA_SUCCESS ? "succeeded" : "failed");
}

static void serve(int fd)
{
	for (;;) {
		struct sockaddr_in client;
		union control control;
		struct msghdr message = {
			.msg_name = &client,
			.msg_namelen = sizeof(client),
			.msg_control = &control,
			.msg_controllen = sizeof(control),
		};

		if (recvmsg(fd, &message, 0) < 0)
			err(1, "recvmsg");
		for (struct cmsghdr *c = CMSG_FIRSTHDR(&message); c; c = CMSG_NXTHDR(&message, c)) {
			if (c->cmsg_level == SOL_RDS && c->cmsg_type == RDS_CMSG_RDMA_DEST)
				write_greeting(fd, &client, CMSG_DATA(c));
			if (c->cmsg_level == SOL_RDS && c->cmsg_type == RDS_CMSG_RDMA_STATUS)
				print_status(CMSG_DATA(c));
		}
	}
}

static void offer(int fd)
{
	/* The C module lends whole pages, so nothing else may live in them. */
	int size = getpagesize();
	char *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct rds_free_mr_args release = { .flags = RDS_RDMA_INVALIDATE };
	struct rds_get_mr_args map = {
		.vec = { (uintptr_t)page, size },
		.cookie_addr = (uintptr_t)&release.cookie,
		.flags = RDS_RDMA_READWRITE,
	};
	int tries = 0;

	if (page == MAP_FAILED)
		err(1, "mmap");

	/* The C module needs the connection, which the first try starts. */
	while (send_control(fd, NULL, RDS_CMSG_RDMA_MAP, &map, sizeof(map)) < 0) {
		if (errno != EAGAIN || ++tries == CONNECT_TRIES)
			err(1, "RDS_CMSG_RDMA_MAP");
		usleep(10000);
	}
	if (recv(fd, NULL, 0, 0) < 0)
		err(1, "no reply");
	if (setsockopt(fd, SOL_RDS, RDS_FREE_MR, &release, sizeof(release)))
		err(1, "RDS_FREE_MR");
	printf("the page holds: %.*s\n", size, page);
}

int main(int argc, char **argv)
{
	struct endpoint self = open_endpoint(argc, argv);

	if (self.is_server)
		serve(self.fd);
	else
		offer(self.fd);
	return 0;
}
