// SPDX-License-Identifier: GPL-2.0
/*
 * Preloaded into qperf's server, this has a TCP socket listen as soon as it is bound.
 *
 * For an RDS test, the server announces a port before it listens there. On a busy
 * host the client then wins the race time after time, and is refused.
 */
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int fd, const struct sockaddr *address, socklen_t len)
{
	socklen_t type_len = sizeof(int);
	int type;

	if (syscall(SYS_bind, fd, address, len) ||
	    getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &type_len))
		return -1;
	return type == SOCK_STREAM ? listen(fd, 1) : 0;
}
