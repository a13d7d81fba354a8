// SPDX-License-Identifier: GPL-2.0
/*
 * A 32-bit caller. Its message and control headers are laid out differently,
 * its sends carry MSG_CMSG_COMPAT, and its ioctls have their own entry point.
 *
 * usage: compat32 LOCAL-RDMA-ADDRESS
 */
#include <arpa/inet.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <linux/rds.h>
#include <linux/sockios.h>

_Static_assert(sizeof(long) == 4, "build with -m32");

#define CHECK(condition) check(condition, #condition, __LINE__)

static void check(int holds, const char *what, int line)
{
	if (holds)
		return;
	printf("line %d: %s does not hold; errno %d\n", line, what, errno);
	exit(1);
}

static int bound_socket(struct sockaddr_in *address)
{
	socklen_t length = sizeof(*address);
	int fd = socket(AF_RDS, SOCK_SEQPACKET, 0);

	CHECK(fd >= 0);
	CHECK(bind(fd, (struct sockaddr *)address, length) == 0);
	CHECK(getsockname(fd, (struct sockaddr *)address, &length) == 0);
	return fd;
}

static void options(int fd, int transport)
{
	struct rds_info_counter counters[256];
	socklen_t length = sizeof(int);
	int value;

	CHECK(getsockopt(fd, SOL_RDS, SO_RDS_TRANSPORT, &value, &length) == 0);
	CHECK(value == transport);

	length = sizeof(counters);
	CHECK(getsockopt(fd, SOL_RDS, RDS_INFO_COUNTERS, counters, &length) == sizeof(*counters));
	CHECK(length > 0 && length % sizeof(*counters) == 0);
}

/* Returns the errno of a refusal, for the caller to judge. */
static int type_of_service(int fd, int transport)
{
	rds_tos_t tos = 8;

	if (ioctl(fd, SIOCRDSSETTOS, &tos))
		return errno;
	tos = 0;
	CHECK(ioctl(fd, SIOCRDSGETTOS, &tos) == 0);
	CHECK(tos == (transport == RDS_TRANS_TCP ? 0 : 8));
	return 0;
}

static ssize_t send_with(int fd, struct sockaddr_in *to, int level, int type)
{
	struct iovec parts[] = { { "32", 2 }, { " bits", 5 } };
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(4)];
	} control = { .header = { CMSG_LEN(4), level, type } };
	struct msghdr message = {
		.msg_name = to,
		.msg_namelen = sizeof(*to),
		.msg_iov = parts,
		.msg_iovlen = 2,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};

	return sendmsg(fd, &message, 0);
}

static void messages(int fd, struct sockaddr_in *self)
{
	struct rds_rx_trace_so points = { 1, { RDS_MSG_RX_DGRAM_DELIVERED } };
	struct sockaddr_in from;
	struct cmsghdr *header;
	long control[64];
	char data[16];
	struct iovec buffer = { data, sizeof(data) };
	struct msghdr message = {
		.msg_name = &from,
		.msg_namelen = sizeof(from),
		.msg_iov = &buffer,
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};

	CHECK(setsockopt(fd, SOL_RDS, SO_RDS_MSG_RXPATH_LATENCY, &points, sizeof(points)) == 0);
	CHECK(send_with(fd, self, SOL_RDS, RDS_CMSG_CONG_UPDATE) == -1 && errno == EINVAL);
	CHECK(send_with(fd, self, SOL_IP, RDS_CMSG_CONG_UPDATE) == 7);

	CHECK(recvmsg(fd, &message, 0) == 7);
	CHECK(memcmp(data, "32 bits", 7) == 0);
	CHECK(memcmp(&from, self, sizeof(from)) == 0);
	header = CMSG_FIRSTHDR(&message);
	CHECK(header && header->cmsg_level == SOL_RDS);
	CHECK(header->cmsg_type == RDS_CMSG_RXPATH_LATENCY);
	CHECK(memcmp(CMSG_DATA(header), &points, sizeof(points)) == 0);
	CHECK(!CMSG_NXTHDR(&message, header));
}

int main(int argc, char **argv)
{
	struct sockaddr_in self = { .sin_family = AF_INET };
	int fd;

	CHECK(argc == 3 && inet_pton(AF_INET, argv[1], &self.sin_addr) == 1);
	fd = bound_socket(&self);
	options(fd, atoi(argv[2]));
	messages(fd, &self);
	self.sin_port = 0;
	printf("ioctl errno %d\n", type_of_service(bound_socket(&self), atoi(argv[2])));
	return 0;
}
